"""A request that fails wherever it goes harms only its sender."""

import json

import pytest

from harness import assert_error, reply_with, wait_until
from harness.apis import APIS, APIS_WITH_ERROR_EVENTS, CHATS, QUEUE_FULL, error_in
from harness.faults import (
    BAD_MARK,
    CLOSED,
    LAYOUTS,
    PLAIN_LAYOUTS,
    STREAMING_LAYOUTS,
    accept,
    accept_and_drop,
    fail_after_accepting,
    new_text,
    on_bad_requests,
    over_apis,
    over_layouts,
    refuse,
    serve,
    side_by_side,
    streamed_or_not,
)
from harness.management import engine_id

pytest_plugins = ["harness.faults"]

# vLLM answers each of these with a 500, although the fault is the client's.
MALFORMED = [
    {
        "tools": [{"type": "function", "name": "f"}],
        "tool_choice": {"type": "function", "function": {"name": "f"}},
    },
    {"structured_outputs": "x"},
]


def bad_text():
    return f"{new_text()} {BAD_MARK}"


@pytest.mark.parametrize(
    ("size", "repeated", "stream"),
    [(1, False, False), (2, True, False), (4, False, True)],
    ids=["one engine", "one body", "many streamed bodies"],
)
def test_requests_that_get_a_500_everywhere_cost_others_nothing(deploy, size, repeated, stream):
    def check(layout):
        fleet = deploy(layout, size)
        fleet.run(on_bad_requests(refuse(500, "KeyError: 'function'")))

        first = fleet.ask(BAD_MARK, stream=stream, **MALFORMED[0])
        assert (first.status, first.json()) == (500, CHATS.error(500, "KeyError: 'function'"))

        for fields in MALFORMED:
            texts = [BAD_MARK if repeated else bad_text() for _ in range(12 * size)]
            for client in [fleet.begin(text, stream=stream, **fields) for text in texts]:
                with client:
                    assert client.read_response().status >= 400
            fleet.assert_serves(16, stream=stream)

        assert fleet.router.get("/health").status == 200
        fleet.wait_for_full_service()

    side_by_side(check, [(layout,) for layout in LAYOUTS])


@over_layouts(STREAMING_LAYOUTS)
@over_apis(APIS)
def test_requests_whose_streams_fail_everywhere_cost_others_nothing(deploy, layout, api):
    """An engine may accept a request, and fail on it only after its 200."""
    fleet = deploy(layout, 2)
    fleet.run(on_bad_requests(fail_after_accepting(500, "")))

    for _ in range(2):
        bodies = [api.request(bad_text(), stream=True) for _ in range(24)]
        for client in [fleet.router.begin(api.path, json.dumps(body)) for body in bodies]:
            assert error_in(client.read_response())
        fleet.assert_serves(16, api, stream=True)
    assert fleet.breakers() == {CLOSED}


@over_layouts()
def test_bad_requests_sent_one_by_one_open_no_breaker(deploy, layout):
    fleet = deploy(layout, 2)
    fleet.run(on_bad_requests(refuse(500)))
    fleet.assert_serves(8)

    for _ in range(24):
        assert fleet.ask(bad_text()).status == 500
    assert fleet.breakers() == {CLOSED}
    fleet.assert_serves(8)


@over_layouts(PLAIN_LAYOUTS)
@pytest.mark.parametrize("status", [400, 500])
def test_a_client_cannot_take_out_an_engine_by_naming_it(deploy, layout, status):
    fleet = deploy(layout, 2)
    target = fleet.engines[0]
    fleet.run(on_bad_requests(refuse(status)))
    fleet.assert_serves(8)

    for _ in range(30):
        assert fleet.ask(bad_text(), query=f"?id={engine_id(target)}").status == status
    assert fleet.breaker(target) == CLOSED
    assert fleet.spread_of_a_burst(12)[target] >= 3


@over_layouts()
@streamed_or_not
def test_an_ordinary_400_costs_exactly_one_attempt(deploy, layout, stream):
    fleet = deploy(layout, 4)
    fleet.run(on_bad_requests(refuse(400, "The prompt is too long.")))

    def send_bad_request(text, api):
        before = len(fleet.attempts(BAD_MARK))
        response = fleet.ask(text, api, stream=stream)
        assert (response.status, response.json()) == (
            400,
            api.error(400, "The prompt is too long."),
        )
        assert len(fleet.attempts(BAD_MARK)) == before + 1

    for api in APIS * 6:
        fleet.assert_serves(4, api, stream=stream)
        send_bad_request(bad_text(), api)

    # Copies of one request follow the cache, so that one engine refuses them all.
    repeated = bad_text()
    for _ in range(24):
        send_bad_request(repeated, CHATS)

    assert fleet.breakers() == {CLOSED}
    fleet.wait_for_full_service()


@over_layouts(STREAMING_LAYOUTS)
@over_apis(APIS_WITH_ERROR_EVENTS)
def test_a_400_that_comes_as_an_event_costs_exactly_one_attempt(deploy, layout, api):
    fleet = deploy(layout, 3)
    fleet.run(on_bad_requests(fail_after_accepting(400, "The prompt is too long.")))
    fleet.assert_serves(6, api, stream=True)

    error = error_in(fleet.ask(bad_text(), api, stream=True))
    assert error["message"] == "The prompt is too long."
    assert len(fleet.attempts(BAD_MARK)) == 1


def exit_at_once(exchange):
    accept(exchange)
    exchange.engine.stop()


def report_and_exit(exchange):
    """When vLLM's core dies, its server fails probes and the open requests before it exits."""
    exchange.engine.routes["/health"] = reply_with(status=503)
    fail_after_accepting()(exchange)
    exchange.engine.stop()


@over_layouts()
@streamed_or_not
@pytest.mark.parametrize("death", [exit_at_once, report_and_exit])
def test_a_request_that_kills_engines_kills_at_most_two(deploy, layout, stream, death):
    fleet = deploy(layout, 6)
    fleet.spread_of_a_burst(24)  # This leaves open connections in the router's pools.
    fleet.run(on_bad_requests(death))

    text = bad_text()
    for _ in range(3):
        assert error_in(fleet.ask(text, stream=stream))
    assert len(fleet.attempts(BAD_MARK)) <= 2

    copy = fleet.ask(text, stream=stream)
    assert copy.status >= 400
    assert_error(copy, copy.status, "engines")
    assert len(fleet.attempts(BAD_MARK)) <= 2
    fleet.assert_serves(16, stream=stream)


@over_layouts()
def test_a_request_that_one_engine_lost_is_not_taken_for_a_killer(deploy, layout):
    fleet = deploy(layout, 3)
    fleet.break_first_engine_asked(accept_and_drop)
    text = new_text()
    for _ in range(4):
        fleet.assert_served(fleet.ask(text))


@over_layouts(STREAMING_LAYOUTS)
@over_apis(APIS)
def test_a_request_that_busy_engines_dropped_is_not_taken_for_a_killer(deploy, layout, api):
    fleet = deploy(layout, 3)
    fleet.run(fail_after_accepting(503, QUEUE_FULL))
    text = new_text()
    assert error_in(fleet.ask(text, api, stream=True))

    # A router may hold back a copy until it has seen that the engines are still alive.
    fleet.run(serve)
    wait_until(lambda: not error_in(fleet.ask(text, api, stream=True)), "a copy to be served")


@over_layouts()
def test_a_killers_conversation_may_go_on_without_it(deploy, layout):
    fleet = deploy(layout, 4)
    fleet.run(on_bad_requests(exit_at_once, otherwise=serve))
    text = new_text()
    for _ in range(3):
        assert error_in(fleet.ask(text, user=BAD_MARK))

    # The prompt is the same, and only the field that killed the engines is gone.
    fleet.assert_served(fleet.ask(text))
