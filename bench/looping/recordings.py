"""Reads real agents' conversations from a trace whose lines have `session_id` and `think_ms`."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

from replaying.prompts import Arrival, chat_messages, read_line, read_lines


@dataclass(frozen=True)
class RecordedTurn:
    pause_s: float
    arrival: Arrival

    @property
    def output_tokens(self) -> int:
        return self.arrival.output_tokens


@dataclass(frozen=True)
class Recording:
    number: int
    turns: list[RecordedTurn]

    def prompts(self, play: int) -> Iterator[list[str]]:
        return (chat_messages(turn.arrival, f"{play} {self.number}") for turn in self.turns)


def read_turn(line: str) -> tuple[str, RecordedTurn]:
    row = json.loads(line)
    return str(row["session_id"]), RecordedTurn(row["think_ms"] / 1000, read_line(line))


def read_sessions(path: Path) -> list[list[RecordedTurn]]:
    sessions = defaultdict(list)
    for session, turn in read_lines(path, read_turn):
        sessions[session].append(turn)
    return list(sessions.values())


def recordings(sessions: list[list[RecordedTurn]]) -> Iterator[Recording]:
    """Yields them without end. A conversation that comes round again has new text."""
    return (Recording(number, turns) for number, turns in enumerate(cycle(sessions)))
