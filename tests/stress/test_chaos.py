"""Requests while engines are killed, hung, slowed and restarted, and clients leave."""

import random
import time
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import pytest

from harness import SANITIZED, worker_urls

from . import LONG, MIB, SEED
from .answers import Fate, answer_to, judge, prompt_for, split_reply
from .processes import EngineProcess, cpu_seconds, wait_until_drained
from .traffic import Traffic

REQUESTS = 1_000_000 if LONG else 20_000
REQUESTS_A_ROUND = 15_000 if LONG else 1_000
VICTIMS = 3

# A request may fail on every victim before it reaches the steady engine. The retry budget saves up
# at most 256 retries, which covers that for all of these clients at once.
CLIENTS = 80
OPTIONS = {
    "retry_max_retries": VICTIMS + 1,
    "retry_budget": VICTIMS,
    "retry_initial_backoff_ms": 2,
    # least_delay shuns an engine long after it has failed. Half the requests do not.
    "model_policy": "other-model=random",
    "threads": 4,
    "connect_timeout": 1,
    "first_byte_timeout": 1,
    "idle_timeout": 1,
    "health_check_interval_secs": 0.1,
    "health_check_timeout_secs": 1,
    "cb_timeout_duration_secs": 0.2,
    "slow_start": 0,
    "index_memory": "1M",
}


class Fault(NamedTuple):
    name: str
    inflict: Callable
    mend: Callable


def mode_fault(mode):
    return Fault(mode, lambda e: e.set_mode(mode), lambda e: e.set_mode("normal"))


HANG = Fault("hung", EngineProcess.hang, EngineProcess.resume)
FAULTS = [
    Fault("killed", EngineProcess.kill, EngineProcess.start),
    HANG,
    mode_fault("slow"),
    mode_fault("erring"),
]


def wait_until_serving(traffic, engines):
    def served():
        return [traffic.by_engine[Fate.WHOLE, engine.port] for engine in engines]

    before = served()
    traffic.wait_until(
        lambda: all(now >= then + 20 for now, then in zip(served(), before, strict=True)),
        "every engine to serve",
    )


def play_round(router, traffic, faults):
    """`faults` maps engines to what befalls them. A hang lasts until a request has timed out."""

    def timeouts():
        return router.metrics().total("vllm:request_errors_total", error_type="timeout")

    before = timeouts()
    for engine, fault in faults.items():
        fault.inflict(engine)
    traffic.wait_for_more(REQUESTS_A_ROUND)
    if HANG in faults.values():
        traffic.wait_until(lambda: timeouts() > before, "a request to time out")
    for engine, fault in faults.items():
        fault.mend(engine)


def assert_none_lost(traffic, steady):
    """Only a reply that a victim had begun may end in an error."""
    traffic.assert_only(Fate.WHOLE, Fate.BROKEN, Fate.CUT, Fate.LEFT, Fate.QUARANTINED)

    # A request that was on two engines just as each was killed cannot be told from their killer.
    assert traffic.fates[Fate.QUARANTINED] <= 1 + traffic.sent // 100_000
    assert traffic.by_engine[Fate.BROKEN, steady.port] == 0
    assert traffic.by_engine[Fate.CUT, steady.port] == 0


@pytest.mark.timeout(1800 if LONG else 120)
def test_chaos(spawn_engine, start_router, figure):
    steady, *victims = engines = [spawn_engine() for _ in range(1 + VICTIMS)]
    router = start_router(worker_urls(*engines), **OPTIONS)
    chance = random.Random(SEED)
    inflicted = Counter()
    resident = []
    started = time.monotonic()

    with Traffic(router, clients=CLIENTS, leaving=0.01) as traffic:
        while traffic.ended - traffic.fates[Fate.LEFT] < REQUESTS or len(inflicted) < len(FAULTS):
            wait_until_serving(traffic, engines)
            struck = chance.sample(victims, chance.randint(1, VICTIMS))
            faults = {engine: chance.choice(FAULTS) for engine in struck}
            play_round(router, traffic, faults)
            inflicted.update(fault.name for fault in faults.values())
            resident.append((traffic.ended, router.resident_bytes()))
            assert_none_lost(traffic, steady)
        wait_until_serving(traffic, engines)

    metrics = wait_until_drained(router)
    retries = metrics.total("vllm_router_retries_total")
    warm = next(size for ended, size in resident if ended >= resident[-1][0] / 4)
    last = router.resident_bytes()
    figure(f"seed {SEED}, {time.monotonic() - started:.0f} s, {traffic}")
    figure(f"{len(resident)} rounds, {dict(inflicted)}, {retries:,.0f} retries")
    moved = metrics.total("kvroute_streams_moved_total")
    figure(f"{moved:,.0f} streams moved, {traffic.fates[Fate.BROKEN]:,} ended in an error")
    figure(f"resident {warm / MIB:.1f} MiB after a quarter, {last / MIB:.1f} MiB at the end")
    figure(f"{cpu_seconds(router) / traffic.sent * 1e6:.0f} us of the router's CPU a request")

    assert_none_lost(traffic, steady)
    whole, left = traffic.fates[Fate.WHOLE], traffic.fates[Fate.LEFT]
    assert whole <= metrics.total("vllm_router_requests_total") <= whole + left
    assert left > 0 and retries > 0
    assert SANITIZED or last - warm < 2 * MIB


@pytest.mark.parametrize(
    ("mode", "options", "fate"),
    [("lying", {}, Fate.WRONG), ("erring", {"disable_retries": True}, Fate.REFUSED)],
    ids=["swapped answers", "no retries"],
)
def test_the_run_notices(spawn_engine, start_router, mode, options, fate):
    steady, victim = spawn_engine(), spawn_engine(mode)
    router = start_router(worker_urls(steady, victim), policy="roundrobin", **options)
    with Traffic(router, clients=4, requests=40) as traffic:
        traffic.wait_until(lambda: traffic.ended == 40, "every reply")

    assert traffic.fates[fate] > 0
    with pytest.raises(AssertionError, match=fate.name):
        assert_none_lost(traffic, steady)


NONCE = b"00000001abcdefabcdef"
EVENTS = answer_to(prompt_for(NONCE), streamed=True)
OTHER_EVENTS = answer_to(prompt_for(b"another"), streamed=True)
ERROR = b'data: {"error":{"request_id":"%s"}}\n\n'


def stream_of(*events, request_id=NONCE, end=b"0\r\n\r\n"):
    chunks = b"".join(b"%x\r\n%s\r\n" % (len(event), event) for event in events)
    return b"HTTP/1.1 200 OK\r\nx-request-id: %s\r\n\r\n%s%s" % (request_id, chunks, end)


REPLIES = {
    "whole": (stream_of(*EVENTS), Fate.WHOLE),
    "error event": (stream_of(EVENTS[0], ERROR % NONCE), Fate.BROKEN),
    "early close": (stream_of(EVENTS[0], end=b""), Fate.CUT),
    "nothing": (b"", Fate.DROPPED),
    "quiet early end": (stream_of(*EVENTS[:-1]), Fate.WRONG),
    "event missing": (stream_of(*EVENTS[1:]), Fate.WRONG),
    "event repeated": (stream_of(EVENTS[0], *EVENTS), Fate.WRONG),
    "error inside an event": (stream_of(EVENTS[0][:20], ERROR % NONCE), Fate.WRONG),
    "another's answer": (stream_of(*OTHER_EVENTS), Fate.WRONG),
    "another's start": (stream_of(OTHER_EVENTS[0], end=b""), Fate.WRONG),
    "another's id": (stream_of(*EVENTS, request_id=b"another"), Fate.WRONG),
    "another's error": (stream_of(EVENTS[0], ERROR % b"another"), Fate.WRONG),
    "bare status": (b"HTTP/1.1 502 Bad Gateway\r\ncontent-length: 0\r\n\r\n", Fate.WRONG),
}


@pytest.mark.parametrize("case", REPLIES)
def test_the_judge(case):
    received, fate = REPLIES[case]
    assert judge(NONCE, True, *split_reply(received)) is fate
