"""Ten times the size costs about ten times as much. Were it quadratic, it would be a hundred."""

import pytest

from harness import CHAT, DONE, MODEL, SANITIZED, answer, chat, encode, hold, token, worker_urls

from . import KIB, LONG, MIB
from .processes import cap_memory, cpu_seconds, wait_until_drained

pytestmark = pytest.mark.skipif(not LONG or SANITIZED, reason="measured in the long form only")

CAP = 512 * MIB
RATIO_MAX = 25
REPEATS = 10

# Less than this is lost among pages that were resident already.
MEMORY_FLOOR = 256 * KIB


def posting(make_body, make_headers=lambda size: ()):
    def load(router, engine, size):
        body, headers = encode(make_body(size)), make_headers(size)
        with router.connect() as client:
            for _ in range(REPEATS):
                assert client.post(CHAT, body, headers).status == 200
                engine.exchanges.clear()

    return load


def streaming(make_events):
    def load(router, engine, size):
        events = make_events(size)

        def script(exchange):
            exchange.start_stream()
            exchange.finish(*events, DONE)

        engine.script = script
        for _ in range(REPEATS):
            assert router.post(CHAT, chat("Hi", stream=True)).body == b"".join([*events, DONE])

    return load


def queueing(router, engine, size):
    engine.script = hold
    engine.next_exchange()  # The one that warmed the router up.
    clients = [router.begin(CHAT, chat("Hi")) for _ in range(1 + size)]
    first = engine.next_exchange()
    router.wait_for_metric("kvroute_requests_queued", size)
    engine.script = answer
    answer(first)
    assert {client.read_response().status for client in clients} == {200}


def nested(depth):
    tool = b"[" * depth + b"]" * depth
    return b'{"model":"%s","tools":[%s]}' % (MODEL.encode(), b",".join([tool] * 2000))


def headers_of(number):
    return {f"x-{n}": "x" * 200 for n in range(number)}


LOADS = {
    # Both sizes are of the kind that gets fresh pages, whose faults would skew the ratio.
    "bytes of prompt": (posting(lambda size: chat("x" * size)), 8 * MIB),
    "messages": (posting(lambda size: chat(*["Hello"] * size)), 2_000),
    "levels of JSON": (posting(nested), 12),
    "headers": (posting(lambda _: chat("Hi"), headers_of), 25),
    "bytes in an event": (streaming(lambda size: [token("x" * size)]), 100_000),
    "events": (streaming(lambda size: [token("Hello")] * size), 2_000),
    "queued requests": (queueing, 500),
}


@pytest.mark.parametrize("name", LOADS)
def test_growth(start_engine, start_router, figure, name):
    load, usual = LOADS[name]

    def cost(size):
        engine = start_engine()
        router = start_router(
            worker_urls(engine),
            threads=1,
            index_memory="1M",
            max_engine_requests=1,
            queue_size=size,
        )
        cap_memory(router, CAP)
        router.served_by(CHAT, chat("Warm up"))
        cpu, memory = cpu_seconds(router), router.resident_bytes()
        load(router, engine, size)
        cpu, memory = cpu_seconds(router) - cpu, router.resident_bytes(peak=True) - memory
        wait_until_drained(router)
        return cpu, max(memory, MEMORY_FLOOR)

    (cpu, memory), (tenfold_cpu, tenfold_memory) = cost(usual), cost(10 * usual)
    figure(
        f"from {usual:,}: CPU x{tenfold_cpu / cpu:.1f} to {tenfold_cpu * 1000:.0f} ms, "
        f"memory x{tenfold_memory / memory:.1f} to {tenfold_memory / MIB:.1f} MiB"
    )
    assert tenfold_cpu / cpu < RATIO_MAX
    assert tenfold_memory / memory < RATIO_MAX
