"""Sends each request when it is due, whatever became of the others, and times its first token."""

import re
import selectors
import socket
import time
from dataclasses import dataclass, field

from processes import BenchmarkError
from replaying.prompts import Arrival, request_bytes

SILENCE_TIMEOUT_S = 30
IDLE_LIFE_S = 2  # Well inside every proxy's limit for an idle connection.
LAST_CHUNK = b"\r\n0\r\n\r\n"
ENDING_BYTES = 64
CHUNK_BOUNDARY = re.compile(rb"\r\n[0-9a-f]+\r\n")  # A balancer may end a chunk anywhere.
ENGINE_WAIT = re.compile(rb'"simulated_wait_seconds":([0-9.]+),')  # It comes with the first token.


@dataclass
class Timings:
    """On the real clock, one for each request."""

    first_token_s: list[float] = field(default_factory=list)  # From when it was sent.
    in_engine_s: list[float] = field(default_factory=list)  # The part that the model accounts for.
    late_s: list[float] = field(default_factory=list)  # From when it was due until it was sent.


@dataclass
class Exchange:
    connection: socket.socket
    unsent: memoryview
    sent_s: float
    opening: bytes | None = b""  # The reply so far, until it holds a token.
    ending: bytes = b""


class Player:
    def __init__(self, port: int) -> None:
        self.port = port
        self.timings = Timings()
        self.selector = selectors.EpollSelector()
        self.idle: list[tuple[socket.socket, float]] = []

    def play(self, arrivals: list[Arrival], api: str, rate: float) -> Timings:
        """`rate` is the trace's seconds for each real one."""
        start_s = time.monotonic()
        try:
            for arrival in arrivals:
                request = request_bytes(arrival, api)
                due_s = start_s + arrival.time_s / rate
                self.poll(0)
                while (wait_s := due_s - time.monotonic()) > 0:
                    self.poll(wait_s)
                self.send(request, due_s)

            while self.selector.get_map():
                if not self.poll(SILENCE_TIMEOUT_S):
                    raise BenchmarkError(f"no reply advanced for {SILENCE_TIMEOUT_S} s")
        finally:
            self.close()
        return self.timings

    def close(self) -> None:
        for key in self.selector.get_map().values():
            key.data.connection.close()
        for connection, _ in self.idle:
            connection.close()
        self.selector.close()

    def connect(self) -> socket.socket:
        while self.idle:
            connection, since_s = self.idle.pop()
            if time.monotonic() - since_s < IDLE_LIFE_S:
                return connection
            connection.close()

        connection = socket.create_connection(("127.0.0.1", self.port), SILENCE_TIMEOUT_S)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.setblocking(False)
        return connection

    def send(self, request: bytes, due_s: float) -> None:
        exchange = Exchange(self.connect(), memoryview(request), time.monotonic())
        self.timings.late_s.append(exchange.sent_s - due_s)
        self.selector.register(exchange.connection, selectors.EVENT_WRITE, exchange)
        self.write(exchange)

    def poll(self, timeout_s: float) -> bool:
        ready = self.selector.select(timeout_s)
        for key, _ in ready:
            if key.data.unsent:
                self.write(key.data)
            else:
                self.read(key.data)
        return bool(ready)

    def write(self, exchange: Exchange) -> None:
        exchange.unsent = exchange.unsent[exchange.connection.send(exchange.unsent) :]
        if not exchange.unsent:
            self.selector.modify(exchange.connection, selectors.EVENT_READ, exchange)

    def take_first_token(self, opening: bytes, sent_s: float) -> bool:
        """False if it has not come yet."""
        if b"\r\n\r\n" not in opening:
            return False
        wait = ENGINE_WAIT.search(CHUNK_BOUNDARY.sub(b"", opening))
        if not opening.startswith(b"HTTP/1.1 200 ") or (not wait and opening.endswith(LAST_CHUNK)):
            raise BenchmarkError(f"a reply is not an engine's stream:\n{opening.decode('latin-1')}")
        if not wait:
            return False
        self.timings.first_token_s.append(time.monotonic() - sent_s)
        self.timings.in_engine_s.append(float(wait[1]))
        return True

    def read(self, exchange: Exchange) -> None:
        piece = exchange.connection.recv(65536)
        if not piece:
            raise BenchmarkError("a connection closed before its reply was complete")

        if exchange.opening is not None:
            exchange.opening += piece
            if self.take_first_token(exchange.opening, exchange.sent_s):
                exchange.opening = None

        exchange.ending = (exchange.ending + piece[-ENDING_BYTES:])[-ENDING_BYTES:]
        if exchange.ending.endswith(LAST_CHUNK):
            if b"data: [DONE]" not in CHUNK_BOUNDARY.sub(b"", exchange.ending):
                raise BenchmarkError(f"a stream ended without [DONE]: {piece[-300:]!r}")
            self.selector.unregister(exchange.connection)
            self.idle.append((exchange.connection, time.monotonic()))
