"""Clients that send one request after another, on a thread of their own, and judge each reply."""

import asyncio
import math
import random
import threading
from collections import Counter

from harness import wait_until

from . import SEED
from .answers import Fate, header, judge, prompt_for, split_reply
from .receiver import Receiver

HEAD = (
    b"POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\nx-request-id: %s\r\n"
    b"content-type: application/json\r\ncontent-length: %d\r\n\r\n"
)
BODY = b'{"model":"%s","stream":%s,"messages":[{"role":"user","content":"%s"}]}'
MODELS = [b"tiny-model", b"other-model"]
DEPARTURES = ["while sending", "after sending", "at the first byte"]


class Traffic:
    """Use it in a `with`, whose end waits until every request that was sent has met its fate."""

    def __init__(
        self,
        router,
        *,
        clients,
        requests=math.inf,
        streamed=0.5,
        leaving=0.0,
        salted=0.0,
        patience_secs=None,
        models=MODELS,
    ):
        self.streamed, self.leaving, self.salted = streamed, leaving, salted
        self.patience_secs, self.models = patience_secs, models
        self.random = random.Random(SEED)
        self.sent = 0
        self.begun = 0  # Replies of which a whole event has come.
        self.fates = dict.fromkeys(Fate, 0)
        self.by_engine = Counter()  # (fate, port)
        self.outcomes = {}  # (fate, port) by the request's number, kept only for impatient clients.
        self.examples = {}  # The first request to meet each fate.
        self._address = router.host, router.port
        self._clients, self._limit = clients, requests
        self._fault = None
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, failure, *_):
        self._limit = 0
        if not failure:
            self.wait_until(lambda: not self._thread.is_alive(), "the last replies")
            assert self.ended == self.sent

    @property
    def ended(self):
        return sum(self.fates.values())

    @property
    def wants_more(self):
        return self.sent < self._limit

    def wait_until(self, condition, what, timeout=60):
        wait_until(lambda: self._fault or condition(), lambda: f"{what}; {self}", timeout)
        if self._fault:
            raise self._fault

    def wait_for_more(self, count):
        goal = self.ended + count
        self.wait_until(lambda: self.ended >= goal, f"{count} more requests to end")

    def assert_only(self, *fates):
        others = {fate.name: seen for fate, seen in self.examples.items() if fate not in fates}
        assert not others, f"{self}; for example {others}"

    def record(self, fate, nonce, head=b"", body=b""):
        self.examples.setdefault(fate, (nonce, head, body))
        outcome = fate, int(header(head, b"x-engine") or 0)
        self.by_engine[outcome] += 1
        if self.patience_secs:
            self.outcomes[int(nonce[:8], 16)] = outcome
        self.fates[fate] += 1

    def __str__(self):
        counts = (f"{count:,} {fate.name.lower()}" for fate, count in self.fates.items() if count)
        return f"{self.sent:,} sent: {', '.join(counts)}"

    def _run(self):
        try:
            asyncio.run(self._run_clients())
        except Exception as fault:
            self._fault = fault

    async def _run_clients(self):
        # Few connect at once, so that the listener's backlog is not what is tested.
        door = asyncio.Semaphore(64)
        await asyncio.gather(*(self._run_client(door) for _ in range(self._clients)))

    async def _run_client(self, door):
        loop = asyncio.get_running_loop()
        while self.wants_more:
            async with door:
                _, connection = await loop.create_connection(
                    lambda: Connection(self), *self._address
                )
            await connection.closed.wait()


class Connection(Receiver):
    def __init__(self, traffic):
        self.traffic = traffic
        self.closed = asyncio.Event()
        self.nonce = None  # Of the request that awaits its fate.
        self.timer = None

    def connection_made(self, transport):
        self.transport = transport
        self.send_next()

    def send_next(self):
        traffic, chance = self.traffic, self.traffic.random
        if not traffic.wants_more:
            self.transport.close()
            return
        traffic.sent += 1
        self.nonce = b"%08x%012x" % (traffic.sent, chance.getrandbits(48))
        self.streamed = chance.random() < traffic.streamed
        self.departure = chance.random() < traffic.leaving and chance.choice(DEPARTURES)
        self.received = b""

        model = traffic.models[traffic.sent % len(traffic.models)]
        body = BODY % (model, b"true" if self.streamed else b"false", prompt_for(self.nonce))
        if traffic.salted and chance.random() < traffic.salted:
            body = b'{"cache_salt":"%s",%s' % (self.nonce, body[1:])
        request = HEAD % (self.nonce, len(body)) + body
        if self.departure == "while sending":
            request = request[: chance.randrange(1, len(request))]
        self.transport.write(request)
        if self.departure in ("while sending", "after sending"):
            self.leave()
        elif traffic.patience_secs:
            loop = asyncio.get_running_loop()
            self.timer = loop.call_later(traffic.patience_secs, self.leave, Fate.GAVE_UP)

    def end(self, fate, head=b"", body=b""):
        if self.timer:
            self.timer.cancel()
        self.traffic.record(fate, self.nonce, head, body)
        self.nonce = None

    def leave(self, fate=Fate.LEFT):
        self.end(fate)
        self.transport.abort()

    def data_received(self, data):
        if self.departure:
            self.leave()
            return
        had_begun = b"\n\n" in self.received
        self.received += data
        self.traffic.begun += not had_begun and b"\n\n" in self.received

        head, body, complete = split_reply(self.received)
        if not complete:
            return
        self.settle(head, body, complete)
        if header(head, b"connection") == b"close":
            self.transport.close()
        else:
            self.send_next()

    def settle(self, head, body, complete):
        self.end(judge(self.nonce, self.streamed, head, body, complete), head, body)

    def connection_lost(self, _):
        if self.nonce:
            self.settle(*split_reply(self.received))
        self.closed.set()
