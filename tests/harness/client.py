"""An HTTP client that sends exactly what it is told to, and reads a reply step by step."""

import json
import re
import select
import socket
import ssl
from contextlib import suppress
from functools import cached_property

from . import wire
from .bodies import encode
from .waiting import PATIENCE_SECS

EVENT_END = re.compile(rb"\n\n|\r\n\r\n")


def request_bytes(method, target, body=None, headers=()):
    """A whole request. `Host`, and a body's type and length, are added unless given."""
    headers = wire.pairs(headers)
    payload = b"" if body is None else encode(body)
    if not headers.values("host"):
        headers.insert(0, ("Host", "localhost"))
    if body is not None and not headers.values("content-type"):
        headers.append(("Content-Type", "application/json"))
    framed = headers.values("content-length") or headers.values("transfer-encoding")
    if body is not None and not framed:
        headers.append(("Content-Length", len(payload)))
    return wire.head_bytes(f"{method} {target} HTTP/1.1", headers) + payload


class Response:
    """A reply whose head has been read. The body is read as the test asks for it."""

    def __init__(self, stream, method):
        self.status = int(wire.read_line(stream).split(" ")[1])
        self.headers = wire.read_headers(stream)
        bodiless = method == "HEAD" or self.status in (100, 204, 304)
        self.pieces = () if bodiless else wire.body_pieces(stream, self.headers, until_close=True)
        self._unread = b""

    def __repr__(self):
        return f"<Response {self.status} {self.__dict__.get('body', b'')[:300]!r}>"

    def next_event(self):
        """The next server-sent event with its blank line. It reads no further than it must."""
        while not (end := EVENT_END.search(self._unread)):
            piece = next(self.pieces, None)
            assert piece is not None, f"the stream ended after {self._unread!r}"
            self._unread += piece
        event, self._unread = self._unread[: end.end()], self._unread[end.end() :]
        return event

    @cached_property
    def body(self):
        """All that `next_event` has not taken. Raises `ConnectionError` if it is cut short."""
        return self._unread + b"".join(self.pieces)

    def json(self):
        return json.loads(self.body)


class Client:
    """One connection, under TLS if given an `ssl.SSLContext`."""

    def __init__(self, host, port, tls=None):
        self._socket = socket.create_connection((host, port), timeout=PATIENCE_SECS)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls:
            self._socket = tls.wrap_socket(
                self._socket, server_hostname=host, suppress_ragged_eofs=False
            )
        self._stream = self._socket.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._stream.close()
        self._socket.close()

    def peer_name(self):
        """The common name in the server's certificate."""
        return dict(pair for (pair,) in self._socket.getpeercert()["subject"])["commonName"]

    def has_input(self, within_secs):
        poller = select.poll()
        poller.register(self._socket, select.POLLIN)
        return bool(poller.poll(1000 * within_secs))

    def send(self, data):
        self._socket.sendall(data)

    def read_head(self, method="POST"):
        return Response(self._stream, method)

    def read_response(self, method="POST"):
        response = self.read_head(method)
        _ = response.body
        return response

    def request(self, method, target, body=None, headers=()):
        self.send(request_bytes(method, target, body, headers))
        return self.read_response(method)

    def post(self, target, body, headers=()):
        return self.request("POST", target, body, headers)

    def closed_by_peer(self):
        """Waits for the next byte or for the close, and says whether it was the close."""
        with suppress(ConnectionResetError, ssl.SSLEOFError):
            return self._stream.read(1) == b""
        return True


def assert_error(response, status, mentioning=""):
    """Checks that the router itself answered, with an OpenAI-shaped error naming its cause."""
    assert response.status == status, response
    assert response.headers.get("content-type").startswith("application/json")
    error = response.json()["error"]
    assert set(error) == {"message", "type", "param", "code", "request_id"}
    assert error["code"] == status
    assert error["param"] is None
    assert error["type"] and error["message"] and error["request_id"]
    assert error["request_id"] == response.headers.get("x-request-id")
    assert re.search(mentioning, error["message"], re.IGNORECASE), error["message"]
