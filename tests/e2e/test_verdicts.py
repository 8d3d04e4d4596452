"""Evidence that could mislead the judgement of who is at fault."""

import json
import threading
import time

import pytest

from harness import CHAT, wait_until
from harness.apis import CHATS, QUEUE_FULL, error_in
from harness.faults import (
    BAD_MARK,
    CLOSED,
    PLAIN_LAYOUTS,
    accept,
    accept_and_drop,
    fail_after_accepting,
    new_text,
    on_bad_requests,
    refuse,
    serve,
    serve_slowly,
)
from harness.management import command

pytest_plugins = ["harness.faults"]

LAYOUT = PLAIN_LAYOUTS[0]


def faults(fleet):
    return fleet.router.wait_until_idle().total("kvroute_engine_faults_total")


@pytest.mark.parametrize(("size", "broken"), [(3, 2), (8, 7)])
def test_engines_that_refuse_alike_do_not_clear_each_other(deploy, size, broken):
    """A rollout with wrong flags breaks several engines in the same way."""
    fleet = deploy(LAYOUT, size)
    fleet.run(serve_slowly)
    for engine in fleet.engines[:broken]:
        engine.script = refuse(404)

    fleet.ask_many(150, clients=2)
    assert sum(response.status != 200 for response in fleet.ask_many(100)) < 5


def test_an_engine_on_trial_that_is_busy_does_not_draw_the_traffic(deploy):
    fleet = deploy(LAYOUT, 4, cb_failure_threshold=1, cb_timeout_duration_secs=1)
    fleet.break_first_engine_asked(accept_and_drop)
    fleet.assert_serves(1)
    assert fleet.breaker(fleet.broken) != CLOSED

    fleet.run(serve_slowly)
    fleet.broken.script = refuse(503, QUEUE_FULL)
    before = len(fleet.broken.exchanges)
    wait_until(lambda: fleet.ask() and len(fleet.broken.exchanges) > before, "a trial")

    began = time.monotonic()
    fleet.assert_serves(100)
    assert len(fleet.broken.exchanges) - before <= 3 + time.monotonic() - began


def test_a_request_that_its_sender_corrects_counts_against_no_engine(deploy):
    """vLLM refuses a body that is not labelled as JSON, which is how `curl -d` sends it."""

    def script(exchange):
        is_json = exchange.headers.get("content-type") == "application/json"
        (serve if is_json else refuse(400, "Unsupported Media Type"))(exchange)

    fleet = deploy(LAYOUT, 2, policy="round_robin")
    fleet.run(script)
    body = json.dumps(CHATS.request(new_text()))
    for content_type, status in ("text/plain", 400), ("application/json", 200):
        response = fleet.router.post(CHAT, body, headers={"content-type": content_type})
        assert response.status == status
    assert [len(engine.exchanges) for engine in fleet.engines] == [1, 1]
    assert faults(fleet) == 0


def test_a_request_that_fails_midway_everywhere_opens_no_breaker(deploy):
    def fail_midway(exchange):
        accept(exchange)
        exchange.finish(CHATS.output(), CHATS.error_events(400, "The tool call is not valid."))

    fleet = deploy(LAYOUT, 2, policy="round_robin")
    fleet.run(fail_midway)
    text = new_text()
    for _ in range(8):
        assert error_in(fleet.ask(text, stream=True))
    assert faults(fleet) == 0
    assert fleet.breakers() == {CLOSED}


def test_a_batch_that_is_interrupted_before_any_reply_counts_against_no_engine(deploy):
    """Until some reply has been timed, nothing says how long one that is not streamed takes."""
    fleet = deploy(LAYOUT, 2)
    held = fleet.hold()
    clients = [fleet.begin() for _ in range(12)]
    wait_until(lambda: len(held) == 12, "the requests to arrive")
    assert not clients[0].has_input(1.5)
    for client in clients:
        client.close()
    assert faults(fleet) == 0


def test_a_copy_avoids_a_silent_engine_though_no_reply_has_been_timed(deploy):
    fleet = deploy(LAYOUT, 2)
    fleet.break_first_engine_asked(accept)
    text = new_text() * 8
    with fleet.begin(text) as client:
        wait_until(fleet.attempts, "the request to arrive")
        assert not client.has_input(1)
    fleet.router.wait_until_idle()
    fleet.assert_served(fleet.ask(text))
    assert faults(fleet) == 0


def test_a_stream_that_outlasts_the_total_time_limit_counts_against_no_engine(deploy):
    def begin_reply(exchange):
        accept(exchange)
        exchange.send(CHATS.output())

    fleet = deploy(LAYOUT, 2, request_timeout_secs=1)
    fleet.run(begin_reply)
    for client in [fleet.begin(stream=True) for _ in range(8)]:
        assert error_in(client.read_response())["code"] == 504
    assert faults(fleet) == 0


def test_streams_that_fail_everywhere_leave_retries_for_other_requests(deploy):
    fleet = deploy(LAYOUT, 2)
    fleet.run(on_bad_requests(fail_after_accepting(500, "")))
    for _ in range(16):
        fleet.assert_serves(2)
        clients = [fleet.begin(f"{new_text()} {BAD_MARK}", stream=True) for _ in range(50)]
        for client in clients:
            with client:
                assert error_in(client.read_response())

    held = fleet.hold(accept)
    clients = [fleet.begin(stream=True) for _ in range(60)]
    wait_until(lambda: len(held) == 60, "the requests to arrive")
    fleet.run(serve)
    for exchange in held:
        exchange.drop()
    for client in clients:
        fleet.assert_served(client.read_response())


def test_an_earlier_bad_request_does_not_let_a_killer_reach_more_engines(deploy):
    fleet = deploy(LAYOUT, 5, health_check_interval_secs=600)
    listings = {engine: len(engine.probes["/v1/models"]) for engine in fleet.engines}
    fleet.run(refuse(500))
    assert fleet.ask().status == 500
    wait_until(
        lambda: all(len(e.probes["/v1/models"]) > before for e, before in listings.items()),
        "the router to see that the engines are alive",
    )

    fleet.run(lambda exchange: exchange.engine.stop())
    assert error_in(fleet.ask(BAD_MARK))
    assert len(fleet.attempts(BAD_MARK)) <= 2


@pytest.mark.parametrize("stream", [True, False], ids=["streamed", "unstreamed"])
def test_requests_that_a_killer_takes_along_are_not_quarantined_with_it(deploy, stream):
    def hold_until_two_have_died(exchange):
        with lock:
            if len(dead) < 2:
                held.append(exchange)
                return
        serve(exchange)

    def die(exchange):
        time.sleep(0.1)  # An engine takes a step before it fails.
        exchange.engine.stop()
        with lock:
            dead.append(exchange.engine)

    held, dead, lock = [], [], threading.Lock()
    fleet = deploy(LAYOUT, 4)
    fleet.run(on_bad_requests(die, otherwise=hold_until_two_have_died))
    clients = [fleet.begin(stream=stream) for _ in range(48)]
    wait_until(lambda: len(held) == 48, "the requests to arrive")
    assert not clients[0].has_input(0.5)

    assert fleet.ask(BAD_MARK, stream=stream).status == 422
    wait_until(lambda: len(dead) == 2, "the second engine to exit")
    for exchange in held:
        if exchange.engine not in dead:
            serve(exchange)
    for client in clients:
        fleet.assert_served(client.read_response())


def test_a_stream_that_got_under_way_is_not_blamed_for_an_earlier_death(deploy):
    fleet = deploy(LAYOUT, 3, disable_stream_continuation=True)
    held = fleet.hold(accept)
    text = new_text()
    client = fleet.begin(text, stream=True)
    wait_until(lambda: held, "the request to arrive").pop().engine.stop()

    exchange = wait_until(lambda: held, "the retry to arrive").pop()
    exchange.send(CHATS.output())
    response = client.read_head()
    assert response.next_event()
    assert not client.has_input(0.75)
    exchange.engine.stop()
    fleet.router.wait_until_idle()

    fleet.run(serve)
    fleet.assert_served(fleet.ask(text, stream=True))


def test_a_lost_request_gives_engines_that_stop_together_time_to_go(deploy):
    def script(exchange):
        arrivals.append(time.monotonic())
        (accept_and_drop if len(arrivals) == 1 else serve)(exchange)

    arrivals = []
    fleet = deploy(LAYOUT, 2, retry_initial_backoff_ms=1)
    fleet.run(script)
    fleet.assert_served(fleet.ask())
    assert arrivals[1] - arrivals[0] > 0.09


@pytest.mark.parametrize("notice", ["removed", "drained"])
def test_a_long_request_outlives_a_rolling_restart(deploy, notice):
    fleet = deploy(LAYOUT, 3)
    held = fleet.hold(accept)
    client = fleet.begin(stream=True)
    for _ in range(2):
        engine = wait_until(lambda: held, "the request to arrive").pop().engine
        if notice == "removed":
            command(fleet.router, f"/remove_worker?url={engine.url}")
        else:
            assert fleet.router.post("/kvroute/drain", {"url": engine.url}).status == 200
        engine.stop()

    wait_until(lambda: held or client.has_input(0), "a third attempt")
    for exchange in held:
        exchange.finish(CHATS.output(), CHATS.ending())
    fleet.assert_served(client.read_response())
