"""A scripted inference engine that records what it is sent."""

import select
import socket
import ssl
import threading
from collections import defaultdict
from contextlib import suppress

from . import wire
from .bodies import MODEL
from .exchange import Exchange, Link
from .process import reserve_port
from .scripts import answer, reply_with, vllm_metrics
from .waiting import wait_until


class Engine:
    """Serves each connection on a thread of its own.

    A GET of a path in `routes` is a probe: it runs that script and is recorded in `probes[path]`.
    Any other request runs `script` and is recorded in `exchanges`. Tests may replace the scripts
    at any time. With `tls`, an `ssl.SSLContext`, only scripts may answer: a TLS socket cannot be
    shared between threads.
    """

    def __init__(
        self,
        *,
        models=(MODEL,),
        script=answer,
        host="127.0.0.1",
        port=0,
        idle_timeout_secs=None,
        tls=None,
    ):
        self.models = list(models)
        self.script = script
        self.routes = {
            "/health": reply_with(),
            "/v1/models": lambda probe: probe.reply({"object": "list", "data": self.cards()}),
            "/metrics": vllm_metrics(),
            "/is_sleeping": reply_with(status=404),
            "/kv_event_sources": reply_with({}),
        }
        self.exchanges = []
        self.probes = defaultdict(list)
        self._idle_timeout_secs = idle_timeout_secs
        self._tls = tls
        self._taken = 0
        self._faults = []
        self._links = set()
        self._listener = self._acceptor = self._queue_filler = None
        # Held until `close`, so that no other program gets the port while the engine is stopped.
        self._reservation = reserve_port(host, port)
        self.host, self.port = self._reservation.getsockname()[:2]
        self.url = f"{'https' if tls else 'http'}://{wire.authority(self.host, self.port)}"
        self.start()

    def __repr__(self):
        return f"<Engine {self.url}>"

    def cards(self):
        card = {"object": "model", "created": 1, "owned_by": "vllm", "max_model_len": 4096}
        return [{"id": m, "root": f"/models/{m}", "parent": None, **card} for m in self.models]

    def next_exchange(self):
        """Waits for the oldest request that no earlier call has returned."""
        return next_exchange([self])

    def wait_for_probes(self, path, count):
        """Waits until `path` has been asked `count` more times."""
        goal = len(self.probes[path]) + count
        wait_until(lambda: len(self.probes[path]) >= goal, f"{count} more probes of {path}")

    def start(self):
        self._listen(backlog=1024)
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def stop_listening(self):
        """Refuses new connections until `start`, and leaves the others open."""
        if self._listener:
            self._listener.shutdown(socket.SHUT_RDWR)
            self._acceptor.join()
            self._listener.close()
        if self._queue_filler:
            self._queue_filler.close()
        self._listener = self._queue_filler = None

    def stop(self):
        """Closes every connection and refuses new ones, until `start`."""
        self.stop_listening()
        for link in self._links.copy():
            link.close(by="engine")

    def stall(self):
        """Like `stop`, but new connections hang: Linux ignores them while the queue is full."""
        self.stop()
        self._listen(backlog=0)
        self._queue_filler = socket.create_connection((self.host, self.port))

    def close(self):
        """Stops for good, and raises what went wrong on the engine's threads."""
        self.stop()
        self._reservation.close()
        if self._faults:
            raise self._faults[0]

    def _listen(self, backlog):
        address, family = (self.host, self.port), self._reservation.family
        self._listener = socket.create_server(address, family=family, backlog=backlog)

    def _accept(self):
        with suppress(OSError):
            while True:
                sock = self._listener.accept()[0]
                if self._tls:
                    sock = self._tls.wrap_socket(sock, True, do_handshake_on_connect=False)
                link = Link(sock)
                self._links.add(link)
                threading.Thread(target=self._serve, args=(link,), daemon=True).start()

    def _serve(self, link):
        # After a script returns, this goes back to reading even if the reply is unfinished.
        # That is how a held exchange learns that the router has hung up.
        with link.socket, link.socket.makefile("rb") as stream:
            try:
                link.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                while not link.closed_by and self._stays_open(link):
                    self._dispatch(Exchange(self, link, stream))
                # A server that closes with a request unread resets the connection.
                link.closed_by = link.closed_by or "engine"
                self._links.discard(link)
                return
            except (ConnectionError, ssl.SSLError):
                link.close(by="router")
            except Exception as fault:
                self._faults.append(fault)
            link.close(by="engine")
            self._links.discard(link)

    def _stays_open(self, link):
        if self._idle_timeout_secs is None or link.requests == 0:
            return True
        poller = select.poll()
        poller.register(link.socket, select.POLLIN)
        return bool(poller.poll(self._idle_timeout_secs * 1000))

    def _dispatch(self, exchange):
        # The script is chosen before the record is made, so that a test that has seen the record
        # can replace the script without changing this request's fate.
        if exchange.method == "GET" and exchange.path in self.routes:
            script, record = self.routes[exchange.path], self.probes[exchange.path]
        else:
            script, record = self.script, self.exchanges
        record.append(exchange)
        script(exchange)

    def _take(self):
        if self._taken == len(self.exchanges):
            return None
        self._taken += 1
        return self.exchanges[self._taken - 1]


def next_exchange(engines):
    """Waits for a request, at any of the engines, that no earlier call has returned."""
    return wait_until(
        lambda: next(filter(None, (engine._take() for engine in engines)), None),
        "a request to reach an engine",
    )
