"""A real Redis or Valkey server on loopback, and just enough of a client to look inside it."""

import signal
import socket
from contextlib import suppress

import msgpack

from .process import Process, reserve_port
from .waiting import PATIENCE_SECS

CONNECTED = "kvroute_shared_state_connected"
PEERS = "kvroute_shared_state_peers"
PEER_REQUESTS = "kvroute_shared_state_peer_requests"
RECORDS = "kvroute_shared_state_records_total"
DROPPED = "kvroute_shared_state_dropped_total"
FAILURES = "kvroute_shared_state_failures_total"
LOG = "kvroute:log"


def received(router, kind):
    return router.metrics().total(RECORDS, direction="received", kind=kind)


def wait_for_records(router, kind, count):
    """Waits until the router has applied at least `count` records of that kind."""
    router.wait_until(lambda: received(router, kind) >= count, f"{count} {kind} records")


def _read_reply(stream):
    line = stream.readline()
    kind, text = line[:1], line[1:-2]
    assert kind in (b"+", b":", b"$", b"*"), line
    if kind == b"+":
        return text
    if int(text) < 0 or kind == b":":
        return int(text) if kind == b":" else None
    if kind == b"$":
        return stream.read(int(text) + 2)[:-2]
    return [_read_reply(stream) for _ in range(int(text))]


class Store:
    """Keeps nothing on disk, so it is empty after `kill` and `start`."""

    def __init__(self, folder, *arguments, program="redis-server", tls=None):
        self._reservation = reserve_port()
        self.port = self._reservation.getsockname()[1]
        self.url = f"redis{'s' if tls else ''}://127.0.0.1:{self.port}"
        self._log_path = folder / f"store-{self.port}.log"
        listening = ["--port", self.port]
        if tls:
            listening = ["--port", 0, "--tls-port", self.port, "--tls-auth-clients", "no"]
            listening += ["--tls-cert-file", tls.certificate, "--tls-key-file", tls.key]
        self._command = [program, "--bind", "127.0.0.1", "--save", "", "--dir", folder]
        self._command += [*listening, *arguments]
        self.start()

    def start(self):
        self.process = Process(self._command, self._log_path)
        self.process.wait_for_output("Ready to accept connections")

    def kill(self):
        with suppress(ProcessLookupError):
            self.process.send_signal(signal.SIGKILL)
        self.process.wait_for_exit()

    def close(self):
        self.kill()
        self._reservation.close()

    def ask(self, *words):
        words = [word if isinstance(word, bytes) else str(word).encode() for word in words]
        parts = (b"$%d\r\n%b\r\n" % (len(word), word) for word in words)
        with socket.create_connection(("127.0.0.1", self.port), PATIENCE_SECS) as sock:
            sock.sendall(b"*%d\r\n" % len(words) + b"".join(parts))
            with sock.makefile("rb") as stream:
                return _read_reply(stream)

    def entries(self):
        """The log, as pairs of an id and the bytes of a batch."""
        return [(id.decode(), fields[1]) for id, fields in self.ask("XRANGE", LOG, "-", "+")]

    def batches(self):
        return [msgpack.unpackb(batch) for _, batch in self.entries()]
