"""The closed loop: each agent waits for its reply, pauses, and then sends its next turn."""

import asyncio
import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from looping.client import Client, Reply
from looping.conversations import Conversation
from looping.recordings import Recording
from processes import BenchmarkError

PAUSE_AFTER_REFUSAL_S = 1
OVERTIME_MAX_S = 1200  # The measured turns must end within this time of the window's end.


@dataclass(frozen=True)
class Window:
    """The time that is measured, in the engine model's seconds."""

    start_s: float
    end_s: float

    def holds(self, time_s: float) -> bool:
        return self.start_s <= time_s < self.end_s


@dataclass(frozen=True)
class Score:
    turns_per_s: float
    hit_rate: float
    first_token_p50_s: float
    first_token_p99_s: float
    refused: int


def hit_rate(replies: list[Reply]) -> float:
    return sum(one.cached_tokens for one in replies) / sum(one.prompt_tokens for one in replies)


def score_of(replies: list[Reply], window: Window) -> Score:
    measured = [reply for reply in replies if window.holds(reply.sent_s)]
    served = [reply for reply in measured if reply.is_served]
    if not served:
        raise BenchmarkError("no turn was served in the measured time")
    ended = sum(reply.is_served and window.holds(reply.ended_s) for reply in replies)
    waits_s = sorted(reply.first_token_s for reply in served)
    return Score(
        ended / (window.end_s - window.start_s),
        hit_rate(served),
        waits_s[math.ceil(0.5 * len(waits_s)) - 1],
        waits_s[math.ceil(0.99 * len(waits_s)) - 1],
        len(measured) - len(served),
    )


class Agents:
    """An agent that ends a conversation takes the next from `source`.

    Every play has a text of its own, so that it finds nothing in caches that an earlier play used.
    """

    def __init__(
        self,
        client: Client,
        source: Iterator[Conversation | Recording],
        window: Window,
        names_sessions: bool,
    ) -> None:
        self.client = client
        self.source = source
        self.window = window
        self.names_sessions = names_sessions
        self.play_number = random.getrandbits(64)
        self.replies: list[Reply] = []
        self.measured_open = 0

    async def play(self, keys: Sequence[str | None]) -> Score:
        """There is one agent for each key.

        The load stays on until every measured turn has ended, so the last are not favoured.
        """
        tasks = [asyncio.create_task(self.work(key)) for key in keys]
        try:
            while self.client.now_s() < self.window.end_s or self.measured_open:
                if self.client.now_s() > self.window.end_s + OVERTIME_MAX_S:
                    raise BenchmarkError(f"{self.measured_open} turns never ended")
                failed, _ = await asyncio.wait(tasks, timeout=0.2)
                for task in failed:
                    task.result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        return score_of(self.replies, self.window)

    async def work(self, key: str | None = None) -> None:
        for conversation in self.source:
            await self.converse(conversation, key)

    async def converse(self, conversation: Conversation | Recording, key: str | None) -> None:
        for position, messages in enumerate(conversation.prompts(self.play_number)):
            turn = conversation.turns[position]
            await self.client.pause(turn.pause_s)
            hint = {
                "session_id": f"agent-{conversation.number}",
                "expected_resume": position + 1 < len(conversation.turns),
                "blocks_parent": False,
            }
            fields: dict[str, object] = {"agent_hint": hint} if self.names_sessions else {}
            while not (await self.send(messages, turn.output_tokens, fields, key)).is_served:
                await self.client.pause(PAUSE_AFTER_REFUSAL_S)

    async def send(
        self, messages: list[str], tokens: int, fields: dict[str, object], key: str | None
    ) -> Reply:
        is_measured = self.window.holds(self.client.now_s())
        self.measured_open += is_measured
        reply = await self.client.chat(messages, tokens, fields, key)
        self.measured_open -= is_measured
        self.replies.append(reply)
        return reply
