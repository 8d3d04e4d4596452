"""Sends one streamed chat on a connection of its own, and times the reply."""

import asyncio
import json
import re
import socket
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from statistics import fmean

from processes import BenchmarkError
from replaying.player import CHUNK_BOUNDARY, LAST_CHUNK

USAGE = re.compile(rb'"prompt_tokens": ?(\d+).*?"cached_tokens": ?(\d+)')
READ_BYTES = 1 << 16
USAGE_BYTES_MAX = 2048  # The usage is within this many bytes of a stream's end.
REFUSAL = re.compile(rb'HTTP/1.1 (429|503) |.*data: \{"error":.*"code":(429|503)', re.DOTALL)


@dataclass(frozen=True)
class Reply:
    """Times are in the engine model's seconds. A refused request has no tokens."""

    sent_s: float
    first_token_s: float  # This is the wait, counted from `sent_s`.
    ended_s: float
    prompt_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0

    @property
    def is_served(self) -> bool:
        return self.output_tokens > 0


class Client:
    """Its clock starts at zero, and runs `time_scale` times as fast as life."""

    def __init__(self, port: int, model: str, time_scale: float) -> None:
        self.port = port
        self.model = model
        self.time_scale = time_scale
        self.wakings: list[tuple[float, float]] = []  # When each pause was due to end, and did.
        self.restart_clock()

    def restart_clock(self) -> None:
        self.began_s = time.monotonic()

    def now_s(self) -> float:
        return (time.monotonic() - self.began_s) * self.time_scale

    async def pause(self, seconds: float) -> None:
        due_s = self.now_s() + max(seconds, 0)
        await asyncio.sleep(seconds / self.time_scale)
        self.wakings.append((due_s, self.now_s()))

    def late_s(self, since_s: float) -> float:
        """How long after its end a pause was noticed, on average. A busy machine raises this."""
        return fmean(
            [woken_s - due_s for due_s, woken_s in self.wakings if due_s >= since_s] or [0]
        )

    def body(self, messages: Sequence[str], output_tokens: int, **more: object) -> str:
        """Each message is already JSON, so that a long conversation is not encoded every turn."""
        fields = {"model": self.model, "max_tokens": output_tokens, "ignore_eos": True, **more}
        return f'{{"messages":[{",".join(messages)}],{json.dumps(fields)[1:]}'

    async def chat(
        self,
        messages: Sequence[str],
        output_tokens: int,
        fields: Mapping[str, object] | None = None,
        key: str | None = None,
    ) -> Reply:
        streaming = {"stream": True, "stream_options": {"include_usage": True}}
        body = self.body(messages, output_tokens, **streaming, **(fields or {}))
        head = "POST /v1/chat/completions HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: close\r\n"
        head += f"Authorization: Bearer {key}\r\n" if key else ""
        head += f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"

        sent_s, first_token_s, stream = self.now_s(), 0.0, bytearray()
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        with closing(writer):
            writer.write((head + body).encode())
            while not stream.endswith(LAST_CHUNK) and (piece := await reader.read(READ_BYTES)):
                stream += piece
                if not first_token_s and b"data: " in stream:
                    first_token_s = self.now_s() - sent_s
                    # Waking for every event would cost more CPU time than the routers use.
                    connection = writer.get_extra_info("socket")
                    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, READ_BYTES)

        if usage := USAGE.search(CHUNK_BOUNDARY.sub(b"", stream[-USAGE_BYTES_MAX:])):
            prompt_tokens, cached_tokens = map(int, usage.groups())
            return Reply(
                sent_s, first_token_s, self.now_s(), prompt_tokens, cached_tokens, output_tokens
            )
        if REFUSAL.match(stream):
            return Reply(sent_s, first_token_s, self.now_s())
        raise BenchmarkError(
            f"a reply has no usage:\n{stream[-USAGE_BYTES_MAX:].decode('latin-1')}"
        )
