"""How much one broken engine or one bad client harms everyone else, under default retries."""

import random
import threading
import time
from collections import Counter
from contextlib import contextmanager
from itertools import count
from typing import NamedTuple

import pytest

from harness import CHAT, MODEL, chat, prose
from harness.faults import LAYOUTS, PLAIN_LAYOUTS, over_layouts
from harness.management import engine_id
from harness.waiting import PATIENCE_SECS

from . import LONG, SEED
from .answers import Fate
from .engine import DEADLY_MARK, INVALID_MARK, MALFORMED_MARK
from .processes import wait_until_drained
from .traffic import Traffic

ENGINES = 4
REQUESTS = 1000
UNDER_FIVE_PERCENT = REQUESTS // 20 - 1
# The short form shares its machine with other tests, so it only requires that service returns.
RECOVERY_SECS = 5 if LONG else PATIENCE_SECS
RECOVERY_REQUESTS = 200

# There are more clients than the router admits at once, so its queue is always in use.
CLIENTS = {
    "clients": 16,
    "leaving": 0.01,
    "patience_secs": 3,
    "models": [MODEL.encode()],
    # If every prompt were cached somewhere, an engine that lost its cache would rightly stay idle.
    "salted": 0.5,
}
LIMITS = {"max_concurrent_requests": 14, "max_engine_requests": 8}


class Scene(NamedTuple):
    router: object
    engines: list
    victim: object
    chance: random.Random


def in_mode(mode):
    @contextmanager
    def fault(scene):
        scene.victim.set_mode(mode)
        yield
        scene.victim.set_mode("working")

    return fault


@contextmanager
def killed(scene):
    scene.victim.kill()
    yield
    scene.victim.start()
    scene.victim.set_mode("working")


@contextmanager
def stopped(scene):
    scene.victim.hang()
    yield
    scene.victim.resume()


@contextmanager
def all_drop_their_connections(scene):
    for engine in scene.engines:
        engine.drop_connections()
    yield


@contextmanager
def sending(scene, make_body, target=CHAT):
    """Runs a client that sends one bad request after another."""
    done = threading.Event()
    statuses = Counter()

    def send():
        for number in count():
            body = {"stream": number % 2 == 0} | make_body(number)
            statuses[scene.router.post(target, body).status] += 1
            if done.wait(0.002):
                return

    sender = threading.Thread(target=send, daemon=True)
    sender.start()
    try:
        yield
        assert sender.is_alive(), "the bad client got no reply"
    finally:
        done.set()
        sender.join()
    assert statuses and min(statuses) >= 400, statuses


def bad_client(mark, names_the_victim=False):
    def fault(scene):
        seed = scene.chance.random()
        query = f"?id={engine_id(scene.victim)}" if names_the_victim else ""
        return sending(scene, lambda n: chat(prose((seed, n), 300), user=mark), CHAT + query)

    return fault


@contextmanager
def deadly_client(scene):
    with sending(scene, lambda _: chat("Hello", user=DEADLY_MARK, stream=True)):
        yield
    dead = [engine for engine in scene.engines if engine.has_exited()]
    assert 1 <= len(dead) <= 2
    for engine in dead:
        engine.start()
        engine.set_mode("working")


@contextmanager
def bad_client_and_bad_engine(scene):
    mode = scene.chance.choice(["failing", "paused", "dropping", "lacking"])
    with bad_client(MALFORMED_MARK)(scene), in_mode(mode)(scene):
        yield


class Fault(NamedTuple):
    name: str
    lasting: object  # Makes the context in which the fault lasts.
    allowed_failures: int = UNDER_FIVE_PERCENT
    layouts: list = LAYOUTS


FAULTS = [
    Fault("An engine is killed", killed),
    Fault("An engine is stopped with SIGSTOP", stopped),
    Fault("An engine hangs, but passes its probes", in_mode("stalling")),
    Fault("An engine drops each request", in_mode("dropping")),
    Fault("An engine sends error events", in_mode("paused")),
    Fault("An engine answers 500", in_mode("failing")),
    Fault("An engine answers 503", in_mode("erring")),
    Fault("An engine answers 400", in_mode("refusing")),
    Fault("An engine answers 404", in_mode("lacking")),
    Fault("All engines drop their connections once", all_drop_their_connections),
    Fault("A client's requests get 400", bad_client(INVALID_MARK), 0),
    Fault("A client's requests get 500", bad_client(MALFORMED_MARK), 0),
    Fault("The same, naming one engine", bad_client(MALFORMED_MARK, True), 0, PLAIN_LAYOUTS),
    Fault("A client repeats a request that kills engines", deadly_client),
    Fault("A bad client and a bad engine together", bad_client_and_bad_engine),
]


def faults_for(layout):
    """The long form tries each fault in every layout, and the short form in one that is drawn."""
    chance = random.Random(SEED)
    return [
        fault
        for fault in FAULTS
        if layout in (fault.layouts if LONG else [chance.choice(fault.layouts)])
    ]


def outcomes_of_the_next(traffic, number):
    """Waits for the fates of that many requests, counting from the next one that is sent."""
    numbers = range(traffic.sent + 1, traffic.sent + 1 + number)
    traffic.wait_until(
        lambda: all(n in traffic.outcomes for n in reversed(numbers)), f"{number} requests to end"
    )
    return [traffic.outcomes[n] for n in numbers]


def failures_in(outcomes):
    return sum(fate not in (Fate.WHOLE, Fate.LEFT) for fate, _ in outcomes)


def served_by_each(router, engines):
    metrics = router.metrics()
    return [
        metrics.total("vllm_router_cb_outcomes_total", worker=engine.url, outcome="success")
        for engine in engines
    ]


def seconds_until_whole(router, engines, traffic):
    """Service is whole once no request fails, and each engine serves half of its share or more."""
    began = time.monotonic()
    while (waited := time.monotonic() - began) < 2 * PATIENCE_SECS:
        before = served_by_each(router, engines)
        failures = failures_in(outcomes_of_the_next(traffic, RECOVERY_REQUESTS))
        after = served_by_each(router, engines)
        served = [now - then for now, then in zip(after, before, strict=True)]
        if not failures and min(served) >= sum(served) / len(engines) / 2:
            break
    return waited


def play(router, engines, faults, chance):
    """Inflicts the faults in a drawn order, and gives each one's failures and time to recover."""
    results = {}
    with Traffic(router, **CLIENTS) as traffic:
        seconds_until_whole(router, engines, traffic)
        for fault in chance.sample(faults, len(faults)):
            # The requests that are open when the fault begins are harmed by it too.
            earlier = set(range(1, traffic.sent + 1)) - set(traffic.outcomes)
            first = traffic.sent + 1
            with fault.lasting(Scene(router, engines, chance.choice(engines), chance)):
                earlier |= set(range(first, traffic.sent + 1))
                outcomes = outcomes_of_the_next(traffic, REQUESTS - len(earlier))
                traffic.wait_until(lambda n=earlier: n <= set(traffic.outcomes), "older requests")
            outcomes += [traffic.outcomes[number] for number in earlier]
            recovery = seconds_until_whole(router, engines, traffic)
            results[fault.name] = failures_in(outcomes), recovery

    wait_until_drained(router)
    traffic.assert_only(*(set(Fate) - {Fate.WRONG, Fate.DROPPED}))
    return results


@pytest.fixture
def start_fleet(spawn_engine, start_router):
    def start(layout, **options):
        engines = [spawn_engine("working") for _ in range(ENGINES)]
        partners = [spawn_engine("immune") for _ in range(0 if layout.role == "whole" else 2)]
        router = start_router(layout.arguments(engines, partners), **LIMITS, **options)
        router.wait_for_engines(*engines, *partners)
        return router, engines

    return start


@pytest.mark.timeout(600)
@over_layouts([layout for layout in LAYOUTS if faults_for(layout)])
def test_harm_to_bystanders(start_fleet, record_property, layout):
    faults = faults_for(layout)
    results = play(*start_fleet(layout), faults, random.Random(f"{SEED} {layout}"))

    too_harmful = []
    for fault in faults:
        failures, recovery = results[fault.name]
        record_property("cell", (fault.name, str(layout), f"{failures}, {recovery:.1f} s"))
        if failures > fault.allowed_failures or recovery > RECOVERY_SECS:
            too_harmful.append(f"{fault.name}: {failures} failed, whole after {recovery:.1f} s")
    assert not too_harmful


def test_the_measure_notices_a_router_that_does_not_defend_itself(start_fleet):
    options = {"policy": "roundrobin", "disable_retries": True, "disable_circuit_breaker": True}
    fault = Fault("An engine answers 500", in_mode("failing"))
    results = play(*start_fleet(PLAIN_LAYOUTS[0], **options), [fault], random.Random(SEED))
    failures, _ = results[fault.name]
    assert failures > fault.allowed_failures
