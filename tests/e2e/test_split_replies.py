"""The client of a split fleet sees one ordinary reply."""

import json

import pytest

from harness import CHAT, DONE, MODEL, chat, encode, event, reply_with, token
from harness.split import FLOWS, NIXL, SGLANG, over, prefilled

pytest_plugins = ["harness.split"]

COMPLETIONS = "/v1/completions"


def usage(output, cached):
    details = {"prompt_tokens_details": None if cached is None else {"cached_tokens": cached}}
    totals = {"prompt_tokens": 1000, "completion_tokens": output, "total_tokens": 1000 + output}
    return totals | details


def cached_in(usage):
    return (usage.get("prompt_tokens_details") or {}).get("cached_tokens", 0)


def streams(*events):
    def script(exchange):
        exchange.start_stream()
        exchange.finish(*events)

    return script


@pytest.fixture
def merged(start_fleet, route):
    """The client's reply when the engines give these."""
    fleet = start_fleet()
    router = route(fleet)

    def ask(target, body, prefill, decode):
        fleet.prefill.script = reply_with(prefill)
        fleet.decode.script = decode if callable(decode) else reply_with(decode)
        response = router.post(target, {"model": MODEL, **body})
        assert response.status == 200, response
        return response

    return ask


@over(*FLOWS)
def test_each_event_is_relayed_before_the_next_is_made(flow, start_fleet, route):
    fleet = start_fleet(flow)
    fleet.hold()
    client = route(fleet).begin(CHAT, chat("hello", stream=True))
    prefilled(fleet.next_prefill())
    decode = fleet.next_decode()
    decode.start_stream(headers={"X-Custom": "decode's"})
    decode.send(token("0"))
    response = client.read_head()
    assert response.headers.get("content-type") == "text/event-stream"
    assert response.headers.get("x-custom") == "decode's"
    assert response.headers.get("x-engine") == fleet.decode.url
    assert response.next_event() == token("0")
    for text in "1234":
        decode.send(token(text))
        assert response.next_event() == token(text)
    decode.finish(DONE)
    assert response.body == DONE


def test_a_decode_reply_that_overtakes_prefill_is_kept_whole(start_fleet, route):
    fleet = start_fleet(SGLANG)
    fleet.hold()
    router = route(fleet)
    events = [token("Hello"), token(" there"), DONE]
    for stream, script, expected in [
        (True, streams(*events), b"".join(events)),
        (False, reply_with({"choices": []}), encode({"choices": []})),
    ]:
        client = router.begin(CHAT, chat("hello", stream=stream))
        prefill, decode = fleet.next_legs()
        script(decode)
        router.metrics()  # A round trip, in which the router has the chance to read it.
        prefilled(prefill)
        assert client.read_response().body == expected
    router.wait_until_idle()


@over(NIXL, SGLANG)
@pytest.mark.parametrize("stream", [False, True])
def test_cached_tokens_are_the_prefills(flow, stream, start_fleet, route):
    fleet = start_fleet(flow)
    router = route(fleet)
    reply = {"choices": [], "usage": usage(output=7, cached=1000)}
    fleet.decode.script = streams(token("Hi"), event(reply), DONE) if stream else reply_with(reply)

    expected_total = 0
    for number, cached in enumerate([0, 640, None], start=1):
        fleet.prefill.script = reply_with({"choices": [], "usage": usage(output=1, cached=cached)})
        response = router.post(CHAT, chat("hello", stream=stream))
        body = response.body
        if stream:
            first, body, last, _ = body.split(b"\n\n")
            assert first + b"\n\n" + last + b"\n\n" == token("Hi") + DONE
        seen = json.loads(body.removeprefix(b"data: "))["usage"]
        assert cached_in(seen) == (cached or 0)
        assert seen | {"prompt_tokens_details": None} == usage(output=7, cached=None)

        expected_total += cached or 0
        metrics = router.wait_until_idle()
        assert metrics.total("kvroute_cached_tokens_total") == expected_total
        assert metrics.total("vllm:input_tokens_total") == 1000 * number
        assert metrics.total("vllm:output_tokens_total") == 7 * number


def test_cached_tokens_are_the_prefills_in_every_shape_of_usage(merged):
    def responses(cached, output):
        details = {"input_tokens_details": {"cached_tokens": cached}}
        return {"usage": {"input_tokens": 1000, **details, "output_tokens": output}}

    def messages(cached, output):
        counts = {"input_tokens": 1000 - cached, "cache_read_input_tokens": cached}
        return {"usage": counts | {"output_tokens": output}}

    for target, shape, wrapper in [
        ("/v1/responses", responses, "response"),
        ("/v1/messages", messages, "message"),
    ]:
        assert merged(target, {}, shape(64, 1), shape(1000, 7)).json() == shape(64, 7)
        decode = streams(event({wrapper: shape(1000, 7)}, name="some.event"))
        name, data = merged(target, {"stream": True}, shape(64, 1), decode).body.split(b"data: ")
        assert (name, json.loads(data)) == (b"event: some.event\n", {wrapper: shape(64, 7)})


def test_a_merge_touches_nothing_else(merged):
    decoy = json.dumps(json.dumps({"usage": usage(7, 1000)})).encode()
    before = b'{ "text" : %s,"n":1.50E0,\n"caf\\u00e9":[ ],"usage":' % decoy
    after = b', "big":123456789012345678901234567890 }'
    decode = before + encode(usage(7, 1000)) + after
    body = merged(CHAT, chat("a"), {"usage": usage(1, 64)}, decode).body
    assert body.startswith(before) and body.endswith(after)
    assert json.loads(body)["usage"] == usage(7, 64)


def test_a_reply_with_nothing_to_merge_passes_as_it_is(merged):
    asks = chat("a", logprobs=True)
    for decode in (b"not JSON", b'{"choices": [ ] }', b'{"usage": null}', b"[1]", b""):
        assert merged(CHAT, asks, {"usage": usage(1, 64)}, decode).body == decode
    decode = b'{"choices": [ {"text": "a"} ,\n{"text": "b"} ] }'
    assert merged(CHAT, asks, {"choices": [{"text": "Discarded"}]}, decode).body == decode


def test_usage_is_merged_however_the_reply_is_cut(merged):
    def in_pieces(data, content_type):
        def script(exchange):
            exchange.start_stream(content_type=content_type)
            for start in range(0, len(data), 7):
                exchange.send(data[start : start + 7])
            exchange.finish()

        return script

    prefill, reply = {"usage": usage(1, 64)}, {"usage": usage(7, 1000)}
    whole = merged(CHAT, chat("a"), prefill, in_pieces(encode(reply), "application/json"))
    assert whole.json() == {"usage": usage(7, 64)}

    # Running totals: every event has usage.
    decode = in_pieces(event(reply) * 3, "text/event-stream")
    events = merged(CHAT, chat("a", stream=True), prefill, decode).body.split(b"data: ")[1:]
    assert list(map(json.loads, events)) == [{"usage": usage(7, 64)}] * 3


def test_prompt_logprobs_come_from_prefill(merged):
    def reply(text, top, *each):
        choices = [{"text": text, "prompt_logprobs": logprobs} for logprobs in each]
        return {"choices": choices, "prompt_logprobs": top}

    first, second = [None, {"5": {"logprob": -0.5}}], [None, {"6": {"logprob": -1.5}}]
    prefill, decode = reply("Discarded", first, first, second), reply("Kept", None, None, None)
    response = merged(CHAT, chat("a", logprobs=True, prompt_logprobs=1), prefill, decode)
    assert response.json() == reply("Kept", first, first, second)
    response = merged(CHAT, chat("a", prompt_logprobs=1), prefill, decode)
    assert response.json() == reply("Kept", first, first, second)


def test_an_echoed_prompts_logprobs_go_before_the_completions(merged):
    def logprobs(tokens, values, offsets):
        top = [value and {text: value} for text, value in zip(tokens, values, strict=True)]
        fields = {"token_logprobs": values, "top_logprobs": top, "text_offset": offsets}
        return {"logprobs": {"tokens": tokens, **fields}}

    prompt = {"prompt_logprobs": [None, {"5": {"logprob": -0.5}}]}
    prefill = prompt | logprobs(["The", " cat", " discarded"], [None, -0.5, -9.0], [0, 3, 7])
    decode = logprobs([" sat", " down"], [-1.0, -2.0], [0, 4])
    both = logprobs(["The", " cat", " sat", " down"], [None, -0.5, -1.0, -2.0], [0, 3, 7, 11])
    body = {"prompt": "The cat", "echo": True, "logprobs": 1}
    response = merged(COMPLETIONS, body, {"choices": [prefill]}, {"choices": [decode]})
    assert response.json() == {"choices": [prompt | both]}

    # With no prompt logprobs, all that prefill has is the token that is thrown away.
    del prefill["prompt_logprobs"]
    response = merged(COMPLETIONS, body, {"choices": [prefill]}, {"choices": [decode]})
    assert response.json() == {"choices": [decode]}


def test_sglangs_input_logprobs_go_before_decodes(start_fleet, route):
    def reply(text, *logprobs):
        return {"text": text, "meta_info": {"input_token_logprobs": list(logprobs)}}

    fleet = start_fleet(SGLANG)
    router = route(fleet)
    first, second = [None, 5, None], [-0.5, 6, None]
    for early, late in [([first], [second]), ([first, second], []), ([], [first, second])]:
        fleet.prefill.script = reply_with(reply("Discarded", *early))
        fleet.decode.script = reply_with(reply("Kept", *late))
        response = router.post("/generate", {"text": "a", "return_logprob": True})
        assert response.json() == reply("Kept", first, second)
