"""Turns the lines of a Mooncake-format trace into requests whose text shares what their ids do."""

import hashlib
import json
import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

from processes import BenchmarkError
from proxies import BYTES_PER_TOKEN

BLOCK_TOKENS = 512
BLOCK_BYTES = BLOCK_TOKENS * BYTES_PER_TOKEN
PATHS = {"chat": "/v1/chat/completions", "completions": "/v1/completions"}

Row = TypeVar("Row")


@dataclass(frozen=True)
class Arrival:
    time_s: float  # After the first.
    input_tokens: int
    output_tokens: int
    block_ids: list[int]


def read_lines(path: Path, read: Callable[[str], Row]) -> list[Row]:
    rows = []
    for number, line in enumerate(path.read_text("utf-8-sig").splitlines(), start=1):
        try:
            if line.strip():
                rows.append(read(line))
        except (ValueError, TypeError, KeyError) as error:
            raise BenchmarkError(f"{path}, line {number}: {error!r}") from error
    if not rows:
        raise BenchmarkError(f"{path} holds no requests")
    return rows


def read_trace(path: Path, count: int | None) -> list[Arrival]:
    """The first `count` requests to arrive, or all."""
    return in_order(read_lines(path, read_line))[:count]


def in_order(arrivals: list[Arrival]) -> list[Arrival]:
    ordered = sorted(arrivals, key=lambda arrival: arrival.time_s)
    return [replace(arrival, time_s=arrival.time_s - ordered[0].time_s) for arrival in ordered]


def spread(arrivals: list[Arrival], tick_s: float) -> list[Arrival]:
    """Undoes a coarse clock, which gives all the requests of one tick the same instant."""
    lots = random.Random(1)
    return in_order([replace(one, time_s=one.time_s + lots.uniform(0, tick_s)) for one in arrivals])


def read_line(line: str) -> Arrival:
    row = json.loads(line)
    input_tokens, block_ids = max(int(row["input_length"]), 1), list(map(int, row["hash_ids"]))
    if len(block_ids) == input_tokens // BLOCK_TOKENS and input_tokens % BLOCK_TOKENS:
        block_ids.append(hash(line))  # Some traces name whole blocks only, so the rest is unique.
    if len(block_ids) * BLOCK_TOKENS < input_tokens:
        raise ValueError(f"hash_ids needs an id for each {BLOCK_TOKENS} tokens")
    output_tokens = max(int(row["output_length"]), 1)
    return Arrival(row["timestamp"] / 1000, input_tokens, output_tokens, block_ids)


def write_trace(path: Path, arrivals: list[Arrival]) -> None:
    with path.open("w") as file:
        for arrival in arrivals:
            row = {
                "timestamp": round(arrival.time_s * 1000),
                "input_length": arrival.input_tokens,
                "output_length": arrival.output_tokens,
                "hash_ids": arrival.block_ids,
            }
            print(json.dumps(row), file=file)


@lru_cache(maxsize=4096)
def block_text(block_id: int) -> bytes:
    word = hashlib.blake2b(str(block_id).encode(), digest_size=16).hexdigest()[:31] + " "
    return word.encode() * (BLOCK_BYTES // len(word))


def block_texts(arrival: Arrival) -> list[bytes]:
    starts = range(0, arrival.input_tokens * BYTES_PER_TOKEN, BLOCK_BYTES)
    return [
        block_text(block_id)[: starts.stop - start]
        for start, block_id in zip(starts, arrival.block_ids, strict=False)
    ]


def message(position: int, text: bytes) -> bytes:
    """The engine lays it out as "ROLE: TEXT" and a line feed, which together fill one block."""
    role = b"system" if position == 0 else b"user" if position % 2 else b"assistant"
    return b'{"role":"%s","content":"%s"}' % (role, text[: max(len(text) - len(role) - 3, 1)])


def chat_messages(arrival: Arrival, owner: str) -> list[str]:
    """Each message is JSON. No two owners share any text."""
    own = replace(arrival, block_ids=[hash((owner, block_id)) for block_id in arrival.block_ids])
    return [message(*numbered).decode() for numbered in enumerate(block_texts(own))]


def request_bytes(arrival: Arrival, api: str) -> bytes:
    texts = block_texts(arrival)
    if api == "chat":
        prompt = b'"messages":[%s]' % b",".join(map(message, range(len(texts)), texts))
    else:
        prompt = b'"prompt":"%s"' % b"".join(texts)

    body = b'{"model":"simulated",%s,"max_tokens":%d,"stream":true}' % (
        prompt,
        arrival.output_tokens,
    )
    head = (
        f"POST {PATHS[api]} HTTP/1.1\r\nHost: 127.0.0.1\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    return head.encode() + body
