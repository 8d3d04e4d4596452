"""Makes up coding agents' conversations, as requests and as a trace for `kvroute simulate`.

Their shape is that of the simulator's `coding_agents` workload.
"""

import json
import math
import random
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path

SYSTEM_TOKENS = 12_000
TURNS_MAX = 59
NEW_TOKENS, OUTPUT_TOKENS = 900, 200  # These two are medians.
MEAN_PAUSE_S = 2

# With a space before it, each word is one token to a simulated engine and to SmolLM2.
WORDS = ("the", "and", "for", "not", "you", "can", "are", "but", "all", "one", "new", "use")
TEMPLATE_TOKENS = 4  # A chat template adds about this many to each message.


@dataclass(frozen=True)
class Turn:
    pause_s: float  # It comes before the turn, in the engine model's seconds.
    new_tokens: int
    output_tokens: int


@dataclass(frozen=True)
class Conversation:
    number: int
    system_tokens: int
    turns: list[Turn]

    def prompts(self, play: int) -> Iterator[list[str]]:
        """Yields each turn's messages. The conversations of one play share a system prompt."""
        messages = [message("system", self.system_tokens, random.Random(play))]
        lots = random.Random(f"{play} {self.number}")
        for turn in self.turns:
            messages.append(message("user", turn.new_tokens, lots))
            yield messages
            messages.append(message("assistant", turn.output_tokens, lots))


def draw_length(lots: random.Random, median: float) -> int:
    """The lengths are log-normal, and one in ten is over 2.8 times the median."""
    return int(median * math.exp(0.8 * min(lots.gauss(), 3))) + 1


def conversations(shrink: int, seed: int) -> Iterator[Conversation]:
    """Yields them without end, with every length divided by `shrink`."""
    lots = random.Random(seed)
    for number in count():
        turns = [
            Turn(
                MEAN_PAUSE_S / 2 * (1 + lots.expovariate(1)) if position else 0,
                draw_length(lots, NEW_TOKENS / shrink),
                draw_length(lots, OUTPUT_TOKENS / shrink),
            )
            for position in range(lots.randint(1, TURNS_MAX))
        ]
        yield Conversation(number, SYSTEM_TOKENS // shrink, turns)


def message(role: str, tokens: int, lots: random.Random) -> str:
    """Returns the message as JSON."""
    words = lots.choices(WORDS, k=max(tokens - TEMPLATE_TOKENS, 1))
    return json.dumps({"role": role, "content": " " + " ".join(words)})


def trace_lines(conversation: Conversation, block_tokens: int) -> Iterator[str]:
    shared_blocks = conversation.system_tokens // block_tokens
    first_id = (conversation.number + 1) << 32
    tokens = conversation.system_tokens
    for turn in conversation.turns:
        tokens += turn.new_tokens
        whole_blocks, rest = divmod(tokens, block_tokens)
        ids = [*range(shared_blocks), *range(first_id + shared_blocks, first_id + whole_blocks)]
        yield json.dumps(
            {
                "session_id": conversation.number,
                "timestamp": 0,
                "think_ms": round(turn.pause_s * 1000),
                "input_length": tokens,
                "output_length": turn.output_tokens,
                "hash_ids": [*ids, first_id + (1 << 31) + tokens] if rest else ids,
            }
        )
        tokens += turn.output_tokens


def write_trace(path: Path, source: Iterator[Conversation], number: int, block_tokens: int) -> None:
    with path.open("w") as file:
        for conversation in islice(source, number):
            file.writelines(f"{line}\n" for line in trace_lines(conversation, block_tokens))
