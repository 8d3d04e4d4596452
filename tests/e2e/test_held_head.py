"""A stream's head waits for the first output, so that the request can be retried until then."""

import operator
import signal
import time

import pytest

from harness import DONE, event, wait_until
from harness.apis import (
    APIS,
    APIS_WITH_ERROR_EVENTS,
    CHATS,
    ENGINE_DEAD,
    KEEP_ALIVE,
    MESSAGES,
    error_in,
    events_in,
    without_comments,
)
from harness.faults import (
    LAYOUTS,
    STREAMING_LAYOUTS,
    accept,
    accept_and_drop,
    is_streamed,
    new_text,
    over_apis,
    over_layouts,
    refuse,
    serve,
    side_by_side,
    streamed_or_not,
    unless_hung_up,
)

pytest_plugins = ["harness.faults"]

HEARTBEAT_SECS = 10


def begin_held_stream(fleet, api):
    """Returns a client and its engine's exchange. The engines serve any further attempt."""
    held = fleet.hold(accept)
    client = fleet.begin(api=api, stream=True)
    wait_until(lambda: held, "the request to arrive")
    fleet.run(serve)
    return client, held[0]


def send_comments_until_abandoned(exchange):
    while not exchange.link.closed_by and unless_hung_up(exchange.send, KEEP_ALIVE):
        time.sleep(0.02)


def assert_ends_with_error(response, api, status, text):
    """Requires the API's error event, with that status, and no event of any engine before it."""
    assert response.status == 200
    (last,) = [part for part in events_in(response.body) if part != DONE]
    assert last.startswith(b"event: error\n") or api is not MESSAGES

    error = error_in(response)
    assert text in error["message"]
    if api is MESSAGES and "code" not in error:
        assert error["type"] == api.error(status, text)["error"]["type"]
    else:
        assert error["code"] == status


@over_layouts(STREAMING_LAYOUTS)
@over_apis(APIS)
def test_the_head_and_the_preamble_come_with_the_first_output(deploy, layout, api):
    client, exchange = begin_held_stream(deploy(layout, 1), api)
    assert not client.has_input(0.1)

    exchange.send(api.output())
    response = client.read_head()
    assert (response.status, response.headers.get("x-engine")) == (200, exchange.engine.url)
    for expected in events_in(api.preamble(exchange.engine) + api.output()):
        assert response.next_event() == expected

    exchange.finish(api.ending())
    assert response.body == api.ending()


@pytest.mark.parametrize(
    "first",
    [
        event({"type": "an.event.of.the.future"}, "an.event.of.the.future"),
        event({"choices": [{"delta": {"content": '{"error":{"code":500}}'}}], "error": None}),
        event({"choices": [{"delta": {"content": "response.created"}}]}),
        event(b"not JSON"),
        b'data:{"choices":[]}\r\n\r\n',
    ],
    ids=["unknown type", "text about errors", "text about preambles", "not JSON", "CRLF"],
)
def test_any_other_data_event_is_output(deploy, first):
    fleet = deploy(STREAMING_LAYOUTS[0], 2, disable_stream_continuation=True)
    client, exchange = begin_held_stream(fleet, CHATS)
    exchange.send(first)
    response = client.read_head()
    assert response.next_event() == first

    exchange.drop()
    assert_ends_with_error(response, CHATS, 502, "")
    assert len(fleet.attempts()) == 1


@over_apis(APIS_WITH_ERROR_EVENTS)
def test_an_error_event_is_recognised_however_it_is_cut_into_chunks(deploy, api):
    def fail_bytewise(exchange):
        accept(exchange)
        for byte in api.error_events(500, ENGINE_DEAD):
            unless_hung_up(exchange.send, bytes([byte]))
        unless_hung_up(exchange.finish)

    fleet = deploy(STREAMING_LAYOUTS[0], 2)
    fleet.break_first_engine_asked(fail_bytewise)
    fleet.assert_served(fleet.ask(api=api, stream=True), api)


@over_layouts()
@over_apis(APIS)
@streamed_or_not
def test_an_attempt_that_is_lost_before_any_output_is_retried(deploy, layout, api, stream):
    fleet = deploy(layout, 2)
    fleet.break_first_engine_asked(accept_and_drop)

    response = fleet.ask(api=api, stream=stream)
    fleet.assert_served(response, api)
    assert response.headers.get("x-engine") != fleet.broken.url
    assert fleet.broken.url.rpartition(":")[2].encode() not in response.body
    assert [len(engine.exchanges) for engine in fleet.engines] == [1, 1]


@over_layouts(STREAMING_LAYOUTS)
@pytest.mark.parametrize(
    "option",
    [{"disable_retries": True}, {"retry_max_retries": 1}]
    + [{"max_instance_failover_reroute_attempts": 0}],
    ids=lambda option: next(iter(option)),
)
def test_a_given_number_of_attempts_is_kept(deploy, layout, option):
    fleet = deploy(layout, 2, **option)
    fleet.break_first_engine_asked(accept_and_drop)
    assert fleet.ask(stream=True).status == 502
    assert len(fleet.attempts()) == 1


@over_layouts(STREAMING_LAYOUTS)
@over_apis(APIS)
@pytest.mark.parametrize("end", ["lost", "failed"])
def test_comments_pass_at_once_and_a_retry_can_follow_them(deploy, layout, api, end):
    fleet = deploy(layout, 2)
    client, exchange = begin_held_stream(fleet, api)
    exchange.send(KEEP_ALIVE)
    response = client.read_head()
    assert response.next_event() == KEEP_ALIVE
    exchange.send(b": still waiting\n\n")
    assert response.next_event() == b": still waiting\n\n"

    exchange.drop() if end == "lost" else api.fail_stream(exchange, 500, ENGINE_DEAD)
    (other,) = set(fleet.engines) - {exchange.engine}
    assert without_comments(response.body) == api.whole_stream(other)


@over_layouts(STREAMING_LAYOUTS)
@over_apis(APIS)
@pytest.mark.parametrize("status", [400, 503])
def test_a_refusal_after_the_head_has_gone_comes_as_an_error_event(deploy, layout, api, status):
    fleet = deploy(layout, 2)
    client, exchange = begin_held_stream(fleet, api)
    exchange.send(KEEP_ALIVE)
    response = client.read_head()

    fleet.run(refuse(status, "The second engine refuses."))
    exchange.drop()
    assert_ends_with_error(response, api, status, "The second engine refuses.")


def test_comments_do_not_put_off_the_limit_on_the_first_output(deploy):
    def hang_with_comments(exchange):
        accept(exchange)
        send_comments_until_abandoned(exchange)

    def check(layout, api):
        fleet = deploy(layout, 2, first_byte_timeout=1)
        fleet.break_first_engine_asked(hang_with_comments)
        client = fleet.begin(api=api, stream=True)
        wait_until(lambda: len(fleet.attempts()) == 2, "a second attempt")
        fleet.assert_served(client.read_response(), api)

    side_by_side(check, [(layout, api) for layout in STREAMING_LAYOUTS for api in APIS])


@over_layouts(STREAMING_LAYOUTS)
def test_comments_do_not_put_off_the_limit_on_silence(deploy, layout):
    def stall_with_comments(exchange):
        accept(exchange)
        exchange.send(CHATS.output())
        send_comments_until_abandoned(exchange)

    fleet = deploy(layout, 2, idle_timeout=0.2, disable_stream_continuation=True)
    fleet.run(stall_with_comments)
    response = fleet.begin(stream=True).read_head()
    assert response.next_event() == CHATS.output()

    fleet.router.wait_until_idle()
    assert_ends_with_error(response, CHATS, 504, "")
    assert len(fleet.attempts()) == 1


def test_a_stream_that_waits_long_gets_its_head_and_heartbeats(deploy):
    """No flag shortens the interval, so this one test has all the cases wait together."""

    def wait_for_heartbeats(client, began):
        response = client.read_head()
        assert time.monotonic() - began > HEARTBEAT_SECS - 0.5
        assert response.status == 200
        assert response.headers.get("content-type").startswith("text/event-stream")
        assert response.headers.get("x-request-id")

        comments = 0
        while time.monotonic() - began < 1.9 * HEARTBEAT_SECS:
            assert response.next_event().startswith(b":")
            comments += 1
        assert comments <= 2
        return response

    def check(layout, api, end):
        fleet, text = fleets[layout], new_text()
        later_attempts[text] = {"refused": refuse(400), "lost": accept_and_drop}.get(end, serve)
        began = time.monotonic()
        client = fleet.begin(text, api, stream=end != "unstreamed")
        exchange = wait_until(lambda: first_attempts.get(text), "the request to arrive")

        if end == "unstreamed":
            assert not client.has_input(1.2 * HEARTBEAT_SECS)
            refuse(400)(exchange)
            assert client.read_response().status == 400
            return

        response = wait_for_heartbeats(client, began)
        if end != "served":
            exchange.drop()
        elif is_streamed(exchange):
            exchange.finish(api.output(), api.ending())
        else:
            serve(exchange)

        if end in ("served", "retried"):
            fleet.assert_served(response, api)
        else:
            assert_ends_with_error(response, api, 400 if end == "refused" else 502, "")
        assert len({x.engine for x in fleet.attempts(text)}) == (1 if end == "served" else 2)

    def check_queued(limit, api, end):
        """The stream waits in the router's own queue, and so no engine has sent it a head."""
        timeout_secs = 1.1 * HEARTBEAT_SECS if end == "timed out" else 60
        fleet = deploy(
            LAYOUTS[0], 1, **{limit: 1}, queue_timeout_secs=timeout_secs, shutdown_timeout=0.1
        )
        held = fleet.hold()
        ahead = fleet.begin()
        wait_until(lambda: held, "the request ahead to arrive")
        began = time.monotonic()
        response = fleet.begin(api=api, stream=True).read_head()
        assert time.monotonic() - began > HEARTBEAT_SECS - 0.5
        assert response.status == 200
        assert response.next_event() == KEEP_ALIVE
        assert len(fleet.attempts()) == 1

        if end == "served":
            fleet.run(serve)
            serve(held[0])
            fleet.assert_served(ahead.read_response())
            fleet.assert_served(response, api)
        elif end == "timed out":
            assert_ends_with_error(response, api, 503, "queue-timeout-secs")
        else:
            fleet.router.send_signal(signal.SIGTERM)
            assert_ends_with_error(response, api, 503, "shutting down")

    def script(exchange):
        text = next(text for text in list(later_attempts) if text.encode() in exchange.body)
        if text in first_attempts:
            later_attempts[text](exchange)
        else:
            accept(exchange)
            first_attempts[text] = exchange

    first_attempts, later_attempts = {}, {}
    # The cases share the engines, and one case's failures must not take an engine from another.
    fleets = {layout: deploy(layout, 2, disable_circuit_breaker=True) for layout in LAYOUTS}
    for fleet in fleets.values():
        fleet.run(script)

    ends = ["served", "retried", "refused", "lost", "unstreamed"]
    cases = [(check, layout, api, end) for layout in LAYOUTS for api in APIS for end in ends]
    cases += [
        (check_queued, "max_concurrent_requests", CHATS, "served"),
        (check_queued, "max_engine_requests", MESSAGES, "served"),
        (check_queued, "max_concurrent_requests", MESSAGES, "timed out"),
        (check_queued, "max_engine_requests", CHATS, "shut down"),
    ]
    side_by_side(operator.call, cases)
