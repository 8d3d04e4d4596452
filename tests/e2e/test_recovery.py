"""Trouble that has ended leaves no outage behind, and one model's trouble is not another's."""

import time

import pytest

from harness import MODEL, reply_with, wait_until
from harness.apis import CHATS, QUEUE_FULL, error_in
from harness.faults import (
    CLOSED,
    HALF_OPEN,
    LAYOUTS,
    OPEN,
    PLAIN_LAYOUTS,
    STREAMING_LAYOUTS,
    accept,
    accept_and_drop,
    fail_after_accepting,
    over_layouts,
    refuse,
    serve,
    side_by_side,
    streamed_or_not,
)

pytest_plugins = ["harness.faults"]

BUSY = {"status": refuse(503, QUEUE_FULL), "event": fail_after_accepting(503, QUEUE_FULL)}
FAULTS = {"500": refuse(500), "error event": fail_after_accepting(), "lost": accept_and_drop}


@over_layouts()
@pytest.mark.parametrize(("sign", "stream"), [("status", False), ("status", True), ("event", True)])
def test_busy_engines_serve_as_soon_as_they_have_room(deploy, layout, sign, stream):
    fleet = deploy(layout, 2)
    fleet.run(BUSY[sign])
    for client in [fleet.begin(stream=stream) for _ in range(24)]:
        assert error_in(client.read_response())["message"] == QUEUE_FULL
    assert fleet.breakers() == {CLOSED}

    fleet.run(serve)
    fleet.assert_serves(24, clients=24, stream=stream)


def test_an_engine_that_is_busier_than_its_peers_is_not_broken(deploy):
    def check(layout):
        fleet = deploy(layout, 2)
        fleet.break_first_engine_asked(BUSY["status"])
        fleet.ask_many(60)
        assert fleet.breakers() == {CLOSED}
        fleet.wait_for_full_service()

    side_by_side(check, [(layout,) for layout in LAYOUTS])


def open_requests(fleet, number, first_step, **fields):
    held = fleet.hold(first_step)
    clients = [fleet.begin(**fields) for _ in range(number)]
    wait_until(lambda: len(held) == number, "the requests to arrive")
    fleet.run(serve)
    return clients, held


@pytest.mark.parametrize("droppers", [1, 4])
def test_streams_that_are_dropped_at_one_moment_are_one_event(deploy, droppers):
    def check(layout):
        def begin_output(exchange):
            accept(exchange)
            exchange.send(CHATS.output())

        fleet = deploy(layout, 4, disable_stream_continuation=True)
        clients, held = open_requests(fleet, 60, begin_output, stream=True)
        responses = [client.read_head() for client in clients]
        dropped = [exchange for exchange in held if exchange.engine in fleet.engines[:droppers]]
        assert len(dropped) >= 10 * droppers

        for exchange in held:
            exchange.drop() if exchange in dropped else exchange.finish(CHATS.ending())
        assert sum(error_in(response) is not None for response in responses) == len(dropped)

        assert fleet.breakers() == {CLOSED}
        fleet.assert_serves(40, stream=True)
        fleet.wait_for_full_service()

    side_by_side(check, [(layout,) for layout in STREAMING_LAYOUTS])


@over_layouts()
@streamed_or_not
def test_requests_that_are_all_lost_before_any_output_are_all_retried(deploy, layout, stream):
    fleet = deploy(layout, 4)
    clients, held = open_requests(fleet, 60, accept, stream=stream)
    for exchange in held:
        exchange.drop()

    for client in clients:
        fleet.assert_served(client.read_response())
    assert fleet.breakers() == {CLOSED}


@over_layouts()
@pytest.mark.parametrize(("size", "fault"), [(1, "lost"), (1, "500"), (3, "error event")])
def test_breakers_never_leave_a_model_without_an_engine(deploy, layout, size, fault):
    fleet = deploy(layout, size, models=["other-model"])
    for engine in fleet.engines[:size]:
        engine.script = FAULTS[fault]

    # The other model's successes must not make its engine count as one that could take over.
    for _ in range(12):
        before = len(fleet.attempts(MODEL))
        assert all(error_in(response) for response in fleet.ask_many(size, stream=True))
        assert len(fleet.attempts(MODEL)) >= before + size
        fleet.assert_served(fleet.ask(model="other-model"))

    fleet.run(serve)
    fleet.assert_serves(16, clients=16, stream=True)


def open_one_breaker(fleet, fault=accept_and_drop):
    def has_opened():
        fleet.ask()
        return fleet.breaker(fleet.broken) != CLOSED

    fleet.break_first_engine_asked(fault)
    wait_until(has_opened, "the breaker to open")


@over_layouts()
def test_an_engine_behind_an_open_breaker_serves_when_its_last_peer_dies(deploy, layout):
    fleet = deploy(layout, 2, policy="roundrobin")
    open_one_breaker(fleet)
    fleet.run(serve)
    next(engine for engine in fleet.engines if engine is not fleet.broken).stop()
    fleet.assert_serves(16, clients=16)


def test_an_engine_that_has_recovered_is_soon_back_at_full_service(deploy):
    def check(layout, fault):
        fleet = deploy(layout, 3)
        fleet.break_first_engine_asked(FAULTS.get(fault) or refuse(404))
        fleet.ask_many(90, clients=4, stream=True)
        fleet.wait_for_full_service()
        wait_until(lambda: fleet.ask() and fleet.breakers() == {CLOSED}, "the breaker to close")

    faults = [*FAULTS, "404"]
    side_by_side(check, [(layout, faults[n % 4]) for n, layout in enumerate(LAYOUTS * 2)])


@over_layouts(PLAIN_LAYOUTS)
def test_the_status_shows_an_open_breaker_while_the_health_routes_pass(deploy, layout):
    fleet = deploy(layout, 2, policy="roundrobin", cb_timeout_duration_secs=600)
    open_one_breaker(fleet)

    rows = fleet.router.get("/kvroute/status").json()["engines"]
    assert [row["url"] for row in rows if row["state"] != "ready"] == [fleet.broken.url]

    fleet.run(refuse(500))
    fleet.ask_many(30)
    assert [fleet.router.get(path).status for path in ("/health", "/readiness")] == [200, 200]


@over_layouts()
@pytest.mark.parametrize("threshold", [2, 14])
def test_a_given_failure_threshold_is_kept(deploy, layout, threshold):
    options = {"cb_failure_threshold": threshold, "cb_timeout_duration_secs": 600}
    fleet = deploy(layout, 2, policy="roundrobin", retry_max_retries=2, **options)
    open_one_breaker(fleet, refuse(500))
    assert len(fleet.broken.exchanges) == threshold


@over_layouts()
def test_a_given_success_threshold_is_kept(deploy, layout):
    options = {"cb_failure_threshold": 2, "cb_timeout_duration_secs": 0.05}
    fleet = deploy(layout, 2, policy="roundrobin", cb_success_threshold=5, **options)
    open_one_breaker(fleet)
    fleet.run(serve)

    states = []
    for _ in range(5):
        goal = len(fleet.broken.exchanges) + 1
        wait_until(lambda n=goal: fleet.ask() and len(fleet.broken.exchanges) == n, "a trial")
        fleet.router.wait_until_idle()
        states.append(fleet.breaker(fleet.broken))
    assert states == [HALF_OPEN] * 4 + [CLOSED]


def test_a_given_time_for_an_open_breaker_is_kept(deploy):
    def check(layout):
        fleet = deploy(layout, 2, policy="roundrobin", cb_timeout_duration_secs=600)
        open_one_breaker(fleet)
        fleet.run(serve)
        before = len(fleet.broken.exchanges)

        # Without the flag, the engine would be back within this time.
        for _ in range(12):
            time.sleep(0.5)
            fleet.assert_serves(2)
        assert (fleet.breaker(fleet.broken), len(fleet.broken.exchanges)) == (OPEN, before)

    side_by_side(check, [(layout,) for layout in PLAIN_LAYOUTS])


@over_layouts()
@pytest.mark.parametrize("waiters", [2, 100])
def test_requests_that_wait_for_one_model_never_block_another(deploy, layout, waiters):
    limits = {"max_concurrent_requests": 2, "wait_for_engine": 600}
    fleet = deploy(layout, 1, models=["absent-model"], health_check_interval_secs=0.05, **limits)
    present, absent = fleet.engines
    absent.routes["/health"] = reply_with(status=503)
    fleet.router.wait_for_engines(present, *fleet.partners)

    waiting = [fleet.begin(model="absent-model") for _ in range(waiters)]

    def waiting_or_refused():
        queued = fleet.router.metrics().value("kvroute_requests_queued")
        return queued + sum(client.has_input(0) for client in waiting)

    wait_until(lambda: waiting_or_refused() == waiters, "the requests to be queued")

    # These are more than the limit admits at once, so that some of them need the queue too.
    clients, held = open_requests(fleet, 2, accept)
    clients += [fleet.begin() for _ in range(3)]
    assert not any(client.has_input(0.05) for client in clients)
    for exchange in held:
        serve(exchange)
    for client in clients:
        fleet.assert_served(client.read_response())

    # Only as many waiters may have lost their places as the other model's requests needed.
    absent.routes["/health"] = reply_with()
    served = sum(client.read_response().status == 200 for client in waiting)
    assert served >= min(waiters, 100 - 3)
