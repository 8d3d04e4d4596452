"""An engine is judged by what it did and beside its peers, and costs at most its share."""

import time

import pytest

from harness import CHAT, hold, wait_until
from harness.apis import APIS, APIS_WITH_ERROR_EVENTS, CHATS, ENGINE_DEAD, error_in
from harness.faults import (
    CLOSED,
    LAYOUTS,
    PLAIN_LAYOUTS,
    STREAMING_LAYOUTS,
    accept,
    accept_and_drop,
    fail_after_accepting,
    new_text,
    over_apis,
    over_layouts,
    refuse,
    serve,
    serve_slowly,
    side_by_side,
)
from harness.management import engine_id

pytest_plugins = ["harness.faults"]

CLIENT_PATIENCE_SECS = 3
EACH_LAYOUT_STREAMED_OR_NOT = [(layout, stream) for layout in LAYOUTS for stream in (True, False)]


@over_layouts(STREAMING_LAYOUTS)
@over_apis(APIS)
def test_an_engine_that_fails_streams_before_any_output_is_charged_and_avoided(deploy, layout, api):
    fleet = deploy(layout, 4)
    fleet.break_first_engine_asked(fail_after_accepting(), others=serve_slowly)

    fleet.assert_serves(80, api, stream=True)
    assert len(fleet.broken.exchanges) <= 80 / 4
    assert fleet.outcomes(fleet.broken, "failure") > 0
    assert fleet.outcomes(fleet.broken, "success") == 0


@over_layouts(STREAMING_LAYOUTS)
@over_apis(APIS_WITH_ERROR_EVENTS)
def test_an_error_event_after_output_is_a_failure_that_is_not_retried(deploy, layout, api):
    def fail_midway(exchange):
        accept(exchange)
        exchange.finish(api.output(), api.error_events(500, ENGINE_DEAD))

    fleet = deploy(layout, 2, disable_stream_continuation=True)
    fleet.break_first_engine_asked(fail_midway)

    response = fleet.ask(api=api, stream=True)
    sent = api.preamble(fleet.broken) + api.output() + api.error_events(500, ENGINE_DEAD)
    assert (response.status, response.body) == (200, sent)
    assert len(fleet.attempts()) == 1
    assert fleet.outcomes(fleet.broken, "success") == 0

    status = fleet.router.get("/kvroute/status").json()
    assert (status["successes"], status["failures"]) == (0, 1)


@over_layouts(STREAMING_LAYOUTS)
@over_apis(APIS_WITH_ERROR_EVENTS)
def test_the_client_gets_the_engines_error_when_every_engine_sends_one(deploy, layout, api):
    fleet = deploy(layout, 2)
    fleet.run(fail_after_accepting())
    assert error_in(fleet.ask(api=api, stream=True))["message"] == ENGINE_DEAD
    assert [len(engine.exchanges) for engine in fleet.engines] == [1, 1]


@over_layouts()
@pytest.mark.parametrize(("status", "stream"), [(400, True), (404, False)])
def test_an_engine_that_refuses_what_its_peers_accept_is_avoided(deploy, layout, status, stream):
    fleet = deploy(layout, 4)
    fleet.break_first_engine_asked(refuse(status), others=serve_slowly)

    fleet.ask_many(120, stream=stream)
    at_first = len(fleet.broken.exchanges)
    assert at_first <= 120 / 4

    responses = fleet.ask_many(120, stream=stream)
    assert len(fleet.broken.exchanges) - at_first <= 120 / 12
    assert sum(response.status != 200 for response in responses) <= 120 / 12
    fleet.router.wait_for_output(rf"WARNING.*{fleet.broken.url}\b")


def is_answered_in_time(fleet, clients):
    """Plays clients that give up after a while, and says for each whether it was served."""
    deadline = time.monotonic() + CLIENT_PATIENCE_SECS
    answered = []
    for client in clients:
        with client:
            answered.append(client.has_input(max(0, deadline - time.monotonic())))
            if answered[-1]:
                fleet.assert_served(client.read_response())
    fleet.router.wait_until_idle()
    return answered


def test_an_engine_that_hangs_while_its_probes_pass_stops_drawing_traffic(deploy):
    def check(layout, stream):
        fleet = deploy(layout, 3)
        chat = new_text() * 8
        for _ in range(6):
            fleet.assert_served(fleet.ask(chat, stream=stream))
        fleet.break_first_engine_asked(accept)

        tries = (is_answered_in_time(fleet, [fleet.begin(chat, stream=stream)]) for _ in range(3))
        assert [True] in tries, "every try went back to the hung engine"

        is_answered_in_time(fleet, [fleet.begin(stream=stream) for _ in range(12)])
        before = len(fleet.broken.exchanges)
        is_answered_in_time(fleet, [fleet.begin(stream=stream) for _ in range(12)])
        assert len(fleet.broken.exchanges) - before <= 1

    side_by_side(check, EACH_LAYOUT_STREAMED_OR_NOT)


@over_layouts()
def test_clients_that_give_up_at_once_count_against_no_engine(deploy, layout):
    fleet = deploy(layout, 2)
    held = fleet.hold(accept)
    for number in range(24):
        with fleet.begin(stream=number % 2 == 0):
            wait_until(lambda goal=number + 1: len(held) == goal, "the request to arrive")
        held[-1].wait_until_abandoned()

    assert [fleet.outcomes(engine, "failure") for engine in fleet.engines] == [0, 0]
    assert fleet.breakers() == {CLOSED}


def test_a_long_wait_does_not_count_against_an_engine_that_finishes_other_requests(deploy):
    def check(layout, stream):
        fleet = deploy(layout, 2)
        chat = new_text() * 8
        for _ in range(6):
            fleet.assert_served(fleet.ask(chat, stream=stream))

        held = fleet.hold(accept)
        with fleet.begin(chat, stream=stream) as client:
            home = wait_until(lambda: held, "the request to arrive")[0].engine
            fleet.run(serve)
            for _ in range(6):
                assert not client.has_input(CLIENT_PATIENCE_SECS / 6)
                fleet.assert_served(fleet.ask(query=f"?id={engine_id(home)}"))

        assert fleet.outcomes(home, "failure") == 0
        assert fleet.ask(chat, stream=stream).headers.get("x-engine") == home.url

    side_by_side(check, [(layout, stream) for layout in PLAIN_LAYOUTS for stream in (True, False)])


def test_waiting_requests_move_when_their_engine_is_declared_dead(deploy):
    def check(layout, stream):
        # The default probes need half a minute to reach the same verdict.
        fleet = deploy(layout, 2, health_check_interval_secs=0.1, health_check_timeout_secs=1)
        stopped, sound = fleet.engines
        held = fleet.hold()
        clients = [fleet.begin(stream=stream) for _ in range(20)]
        wait_until(lambda: len(held) == 20, "the requests to arrive")
        assert stopped.exchanges

        # A stopped process answers nothing, while its kernel still accepts connections.
        stopped.routes = dict.fromkeys(stopped.routes, hold)
        sound.script = serve
        for exchange in held:
            if exchange.engine is sound:
                serve(exchange)

        for client in clients:
            fleet.assert_served(client.read_response())
        assert len(sound.exchanges) == 20
        for exchange in stopped.exchanges:
            exchange.wait_until_abandoned()

    side_by_side(check, EACH_LAYOUT_STREAMED_OR_NOT)


def test_a_request_lost_on_a_pooled_connection_is_not_sent_again_without_retries(deploy):
    def work_and_drop(exchange):
        time.sleep(3)
        exchange.drop()

    def check(layout, stream):
        fleet = deploy(layout, 1, disable_retries=True)
        client = fleet.router.connect()
        fleet.assert_served(client.post(CHAT, CHATS.request("first")))

        fleet.run(work_and_drop)
        assert client.post(CHAT, CHATS.request("second", stream)).status == 502
        assert [exchange.reused_link for exchange in fleet.attempts("second")] == [True]

    side_by_side(check, EACH_LAYOUT_STREAMED_OR_NOT)


def test_an_explanation_shows_the_charge_for_failures_apart_from_load(deploy):
    fleet = deploy(PLAIN_LAYOUTS[0], 2)
    fleet.break_first_engine_asked(accept_and_drop)
    fleet.assert_served(fleet.ask())
    fleet.router.wait_until_idle()

    explanation = fleet.router.post("/kvroute/explain", CHATS.request(new_text())).json()
    candidates = explanation["attempts"][0]["candidates"]
    assert [candidate["in_flight"] for candidate in candidates] == [0, 0]
    charged = [c["url"] for c in candidates if c.get("failure_charge_requests")]
    assert charged == [fleet.broken.url]
