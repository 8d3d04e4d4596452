"""The engine's side of one request: what arrived, and the means to answer it."""

import json
import socket
from contextlib import suppress
from http import HTTPStatus

from . import wire
from .bodies import encode
from .waiting import wait_until


class Link:
    """One connection to an engine."""

    def __init__(self, sock):
        self.socket = sock
        self.requests = 0
        self.closed_by = None  # "router" or "engine", whichever was first.

    def close(self, by):
        self.closed_by = self.closed_by or by
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)


class Exchange:
    """A script answers on the connection's thread; under `hold`, the test does on its own."""

    def __init__(self, engine, link, stream):
        self.engine = engine
        self.link = link
        self.method, self.target, self.version = wire.read_line(stream).split(" ")
        self.headers = wire.read_headers(stream)
        self.body = b"".join(wire.body_pieces(stream, self.headers, until_close=False))
        self.reused_link = link.requests > 0
        link.requests += 1

    def __repr__(self):
        return f"<Exchange {self.method} {self.target} at {self.engine.url}>"

    @property
    def path(self):
        return self.target.partition("?")[0]

    def json(self):
        return json.loads(self.body)

    def write(self, data):
        """Sends bytes with no framing."""
        self.link.socket.sendall(data)

    def reply(self, body=b"", status=200, headers=(), content_type="application/json"):
        """Sends a whole reply."""
        payload = encode(body)
        head = self._head(status, content_type, ("Content-Length", len(payload)), headers)
        self.write(head + payload)

    def start_stream(self, status=200, headers=(), content_type="text/event-stream"):
        """Sends the head of a chunked reply, to go on with `send` and `finish`."""
        self.write(self._head(status, content_type, ("Transfer-Encoding", "chunked"), headers))

    def send(self, data):
        self.write(wire.chunk(data))

    def finish(self, *pieces):
        self.write(b"".join(map(wire.chunk, pieces)) + wire.LAST_CHUNK)

    def drop(self):
        """Closes the connection, wherever the reply has got to."""
        self.link.close(by="engine")

    def wait_until_abandoned(self):
        wait_until(lambda: self.link.closed_by, "the router to close the engine's connection")
        assert self.link.closed_by == "router"

    def _head(self, status, content_type, framing, headers):
        own = [("Content-Type", content_type), ("X-Engine", self.engine.url), framing]
        first_line = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}"
        return wire.head_bytes(first_line, own + wire.pairs(headers))
