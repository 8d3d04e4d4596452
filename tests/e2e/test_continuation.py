"""A stream that breaks goes on at another engine, or ends in an error if it might go wrong."""

import re

import pytest

from harness import CHAT, DONE, MODEL, chat, event, hold, message, prose, reply_with, worker_urls
from harness.apis import CHATS, ENGINE_DEAD, error_in
from harness.collector import exporting_to
from harness.official import anthropic_client, openai_client
from harness.tenants import all_metrics, key_of, listing, used, wait_for_total
from harness.writers import PROMPT, PROMPT_TOKENS, TEXT, Writer, chunks_in, drop, text_in, tokens_of

pytest_plugins = ["harness.collector", "harness.tenants"]

COMPLETIONS = "/v1/completions"
MOVED, NOT_MOVED = "kvroute_streams_moved_total", "kvroute_streams_not_moved_total"
WITH_USAGE = {"stream": True, "stream_options": {"include_usage": True}}
TOKENS = len(tokens_of(TEXT))
QUICK = {"retry_initial_backoff_ms": 1, "retry_max_backoff_ms": 1, "disable_circuit_breaker": True}


class Rig:
    def __init__(self, router, engines, make):
        self.router, self.engines, self.make = router, engines, make

    def write(self, *breaks, **options):
        return Writer(*breaks, **options).serve(*self.engines, make=self.make)

    def ask(self, path=CHAT, **fields):
        body = chat(PROMPT) if path == CHAT else {"model": MODEL, "prompt": PROMPT}
        return self.router.post(path, body | WITH_USAGE | fields)

    def assert_ends_in_error(self, response, reason):
        assert error_in(response) and not response.body.endswith(DONE), response.body
        assert self.router.wait_until_idle().total(NOT_MOVED, cause="broken", reason=reason) > 0


@pytest.fixture
def start_rig(start_engines, start_router):
    def start(number=2, make="vllm", naming=worker_urls, **options):
        engines = start_engines(number)
        Writer().serve(*engines, make=make)
        router = start_router(naming(*engines), **QUICK | options)
        router.wait_for_engines(*engines)
        for engine in engines:
            router.wait_until(lambda e=engine: len(e.probes["/metrics"]) > 0, "its first scrape")
        return Rig(router, engines, make)

    return start


@pytest.fixture
def rig(start_rig):
    return start_rig()


def summary(response):
    """All that a client can tell of a reply, however its text was divided."""
    chunks = chunks_in(response.body)
    assert response.body.endswith(DONE) and not error_in(response), response.body
    choices = [choice for chunk in chunks for choice in chunk["choices"]]
    return {
        "names": {(chunk["id"], chunk["created"]) for chunk in chunks},
        "text": text_in(response.body),
        "reasoning": text_in(response.body, "reasoning"),
        "roles": [c["delta"]["role"] for c in choices if c.get("delta", {}).get("role")],
        "endings": [choice["finish_reason"] for choice in choices if choice["finish_reason"]],
        "usage": [chunk["usage"] for chunk in chunks if "usage" in chunk],
        "ids": [part for part in chunks + choices if part.get("token_ids")],
        "prompt ids": [chunk for chunk in chunks if chunk.get("prompt_token_ids")],
    }


@pytest.mark.parametrize("path", [CHAT, COMPLETIONS])
@pytest.mark.parametrize("limit", [100, 9])
def test_a_reply_cut_after_any_event_equals_the_uncut_reply(rig, path, limit):
    rig.write()
    uncut = summary(rig.ask(path, max_tokens=limit))
    cuts = range(path == COMPLETIONS, min(limit, TOKENS) + 3)  # Up to just before [DONE].
    for cut in cuts:
        writer = rig.write((cut, drop))
        assert summary(rig.ask(path, max_tokens=limit)) == uncut, cut
        assert len({attempt.engine for attempt in writer.attempts}) == len(writer.attempts) == 2
    assert rig.router.wait_until_idle().value(MOVED, cause="broken") == len(cuts)


def test_limits_count_tokens_and_not_events(rig):
    writer = rig.write((2, drop), tokens_per_event=3)
    response = rig.ask(max_completion_tokens=12, min_tokens=8)
    assert summary(response)["text"] == "".join(tokens_of(TEXT)[:12])
    second = writer.attempts[1].json()
    assert (second["max_completion_tokens"], second["min_tokens"]) == (6, 2)


def test_events_are_counted_if_no_engine_tokenizes(rig):
    for cut in range(1, 14):  # Some of these end in white space, which is written again.
        rig.write((cut, drop)).can_tokenize = False
        reply = summary(rig.ask(max_tokens=14))
        assert reply["text"] == "".join(tokens_of(TEXT)[:14]), cut
        assert reply["usage"][0]["completion_tokens"] == 14


def test_tokens_are_counted_again_if_the_first_count_is_lost(start_rig):
    rig = start_rig(3)
    writer = rig.write((2, drop), tokens_per_event=3)
    counters = []

    def script(exchange):
        if exchange.path == "/tokenize":
            counters.append(exchange.engine)
        (drop if set(counters) == {exchange.engine} else writer)(exchange)

    for engine in rig.engines:
        engine.script = script
    assert summary(rig.ask(max_tokens=12))["text"] == "".join(tokens_of(TEXT)[:12])


def test_a_completion_keeps_the_limit_that_it_had_by_default(rig):
    writer = rig.write((5, drop))
    summary(rig.ask(COMPLETIONS))
    assert writer.attempts[1].json()["max_tokens"] == 11


@pytest.mark.parametrize("temperature", [0, 1])
def test_a_stop_string_is_found_wherever_the_reply_is_cut(rig, temperature):
    for cut in range(1, 12):
        rig.write((cut, drop))
        reply = summary(rig.ask(stop=["\n\nThe end"], temperature=temperature))
        assert (reply["text"], reply["endings"]) == (TEXT.partition("\n")[0], ["stop"])


def say(*pieces):
    """What an engine whose model chose other words does, in place of its reply."""

    def then(exchange):
        chunks = [{"choices": [{"delta": {"content": piece}}]} for piece in pieces]
        exchange.finish(*map(event, chunks), DONE)

    return 0, then


def test_white_space_that_the_model_does_not_write_again_is_handed_over(rig):
    writer = rig.write((2, drop), say(", or two"), text="One\nTwo")
    assert summary(rig.ask())["text"] == "One\nTwo"
    assert [a.json()["messages"][-1]["content"] for a in writer.attempts[1:]] == ["One", "One\n"]


def test_a_stop_string_that_spans_the_break_never_reaches_the_client(rig):
    breaks = [(2, drop), say(" other"), say("N", "D and on")]
    writer = rig.write(*breaks, text="It is EASY to do")
    assert summary(rig.ask(stop=["END", "long"]))["text"] == "It is EASY to do"
    assert [a.json()["messages"][-1]["content"] for a in writer.attempts[1:]] == [
        *("It is", "It is E", "It is E")
    ]


def test_a_message_that_the_client_began_is_lengthened(rig):
    writer = rig.write((3, drop))
    begun = [message("user", PROMPT), message("assistant", "She said")]
    response = rig.ask(messages=begun, continue_final_message=True, add_generation_prompt=False)
    assert summary(response)["text"] == TEXT.removeprefix("She said")
    assert writer.attempts[1].json()["messages"][1:] == [message("assistant", 'She said "你好')]


@pytest.mark.parametrize("make", ["vllm", "sglang", "llamacpp"])
def test_reasoning_is_carried_on_in_the_form_that_each_make_takes(start_rig, make):
    rig, thought = start_rig(make=make), "Let me think about it"
    for cut in (2, 7):
        writer = rig.write((cut, drop), reasoning=thought)
        reply = summary(rig.ask())
        assert (reply["reasoning"], reply["text"]) == (thought, TEXT)
        second = writer.attempts[1].json()
        is_tagged = make == "sglang" or (make == "vllm" and cut == 2)
        assert second["messages"][-1]["content"].startswith("<think>") == is_tagged
        names_field = make == "llamacpp" and cut == 2
        assert second["continue_final_message"] == ("reasoning_content" if names_field else True)


def test_reasoning_never_goes_on_as_the_answer(rig):
    rig.write((2, drop), say(" think about it"), reasoning="Let me think about it")
    response = rig.ask()
    rig.assert_ends_in_error(response, "mismatch")
    assert text_in(response.body) == ""

    rig.write((2, drop), reasoning="Let me think about it").can_tokenize = False
    rig.assert_ends_in_error(rig.ask(), "reasoning")


@pytest.mark.parametrize(("make", "cut"), [("vllm", 1), ("sglang", 8)])
def test_an_engine_that_starts_over_is_not_passed_on(start_rig, make, cut):
    rig = start_rig(make=make)
    rig.write((cut, drop)).ignores_continuing = True
    response = rig.ask()
    rig.assert_ends_in_error(response, "mismatch")
    assert text_in(response.body) == "".join(tokens_of(TEXT)[:cut])


def test_a_completion_may_repeat_its_beginning(start_rig):
    rig = start_rig()
    verse = "row row row your boat gently down the stream\n"
    rig.write((len(tokens_of(verse)), drop), text=2 * verse)
    assert text_in(rig.ask("/v1/completions", max_tokens=100).body) == 2 * verse


def fail(exchange):
    exchange.finish(CHATS.error_events(500, ENGINE_DEAD))


ABORTED = event({"choices": [{"index": 0, "delta": {}, "finish_reason": "abort"}]}) + DONE


def abort(exchange):
    exchange.finish(ABORTED)


def test_an_abort_reaches_the_client_if_the_stream_cannot_move(rig):
    rig.write((4, abort))
    assert rig.ask(n=2).body.endswith(ABORTED)


def test_every_kind_of_break_is_survived(start_rig, naming):
    def end_early(exchange):
        exchange.finish()

    def cut_an_event(exchange):
        exchange.send(exchange.rest[0][:-9])
        exchange.drop()

    rig = start_rig(naming=naming, idle_timeout=0.5)
    for fault in (fail, abort, hold, cut_an_event, end_early):
        rig.write((4, fault))
        assert summary(rig.ask())["text"] == TEXT


def test_a_stream_leaves_an_engine_whose_probes_fail_too(start_rig):
    def hang(exchange):
        exchange.engine.routes["/health"] = hold

    rig = start_rig(health_check_interval_secs=0.05, health_check_timeout_secs=0.3)
    rig.write((4, hang))
    assert summary(rig.ask())["text"] == TEXT


def test_a_stream_leaves_an_engine_that_stops_listening_and_writing(start_rig):
    def hang_on_the_way_out(exchange):
        exchange.engine.stop_listening()
        exchange.engine.routes["/health"] = drop

    rig = start_rig(health_check_interval_secs=0.05)
    rig.write((4, hang_on_the_way_out))
    assert summary(rig.ask())["text"] == TEXT


def test_a_stream_can_move_again(start_rig):
    rig = start_rig(3)
    rig.write()
    uncut = summary(rig.ask())
    rig.write((3, drop), (4, fail))
    assert summary(rig.ask()) == uncut


def test_the_engines_own_error_stands_if_no_other_takes_over(rig):
    rig.write((3, fail), (0, drop))
    assert rig.ask().body.endswith(CHATS.error_events(500, ENGINE_DEAD))
    assert rig.router.wait_until_idle().value(NOT_MOVED, reason="failed") == 1


def test_a_request_that_kills_engines_gets_no_third(start_rig):
    rig = start_rig(4)
    writer = rig.write(*[(2, lambda exchange: exchange.engine.stop())] * 4)
    assert "quarantined" in error_in(rig.ask())["message"]
    assert len(writer.attempts) == 2


def test_engines_that_are_shut_down_in_turn_are_not_the_requests_fault(start_rig):
    def shut_down(exchange):
        exchange.engine.routes["/health"] = reply_with(status=503)
        abort(exchange)

    rig = start_rig(3)
    rig.write((2, shut_down), (2, shut_down))
    assert summary(rig.ask())["text"] == TEXT


def test_more_streams_move_than_the_retry_budget_holds(start_engine, start_router):
    count = 560
    first, second = start_engine(), start_engine()
    writer = Writer(*[(1, hold)] * count, text="One two").serve(first, second)
    router = start_router(worker_urls(first, second), retry_budget=0)
    router.wait_for_engines(first, second)

    router.post("/kvroute/drain", {"url": second.url})
    responses = [router.begin(CHAT, chat(str(n), stream=True)).read_head() for n in range(count)]
    router.post("/kvroute/resume", {"url": second.url})
    for attempt in writer.attempts[:count]:
        attempt.drop()
    assert [text_in(response.body) for response in responses] == ["One two"] * count


def test_a_tenant_is_charged_once_for_a_reply_that_moved(start_engines, serve_tenants):
    engines = start_engines(2)
    writer = Writer((5, drop)).serve(*engines)
    tenants = listing(acme={"isolate_cache": True, "requests_per_minute": 1})
    router = serve_tenants(tenants, worker_urls(*engines))
    wait_for_total(router, "vllm:healthy_pods_total", len(engines))

    reply = summary(router.post(CHAT, chat(PROMPT, stream=True), key_of("acme")))
    assert (reply["text"], reply["usage"]) == (TEXT, [])
    first, second = (attempt.json()["cache_salt"] for attempt in writer.attempts)
    assert first == second
    charged = [used(router, "acme", what) for what in ("prompt_tokens", "output_tokens")]
    assert charged == [PROMPT_TOKENS, TOKENS + 1]


def test_a_split_fleet_does_not_hold_a_tenants_continuation(start_engines, serve_tenants):
    prefill, *decodes = engines = start_engines(3)
    writer = Writer((5, hold)).serve(*engines)
    named = [word for decode in decodes for word in ("--decode", decode.url)]
    tenants = listing(acme={"class": "background"}, other={})
    router = serve_tenants(tenants, ["--vllm-pd-disaggregation", "--prefill", prefill.url, *named])
    wait_for_total(router, "vllm:healthy_pods_total", len(engines))
    response = router.begin(CHAT, chat(PROMPT, stream=True), key_of("acme")).read_head()

    # Another tenant keeps the prefill engine busy, so a new request of this one would be held.
    prefill.script = lambda exchange: (writer if PROMPT.encode() in exchange.body else hold)(
        exchange
    )
    with router.begin(CHAT, chat(prose(1, 40000), stream=True), key_of("other")):
        router.wait_until(lambda: len(prefill.exchanges) == 2, "the long prefill")
        writer.attempts[0].drop()
        assert text_in(response.body) == TEXT
    assert all_metrics(router).total("kvroute_queue_seconds_count") == 0


def test_a_split_fleet_prefills_the_continuation_anew(start_engines, start_router):
    prefill, *decodes = engines = start_engines(3)
    writer = Writer((5, drop)).serve(*engines)
    named = [word for decode in decodes for word in ("--decode", decode.url)]
    router = start_router(["--vllm-pd-disaggregation", "--prefill", prefill.url, *named], **QUICK)
    router.wait_for_engines(*engines)

    assert summary(router.post(CHAT, chat(PROMPT, **WITH_USAGE)))["text"] == TEXT
    assert prefill.exchanges[-1].json()["messages"][-1] == message("assistant", 'She said "你好')
    assert writer.attempts[1].json()["kv_transfer_params"]["do_remote_prefill"]
    router.wait_until_idle()


def test_a_reply_stays_with_its_model(start_engine, start_router):
    own, other = start_engine(), start_engine(models=["other"])
    own.script = other.script = Writer((4, drop))
    router = start_router(worker_urls(own, other), policy="roundrobin", **QUICK)
    router.wait_for_engines(own, other)
    assert error_in(router.post(CHAT, chat(PROMPT, stream=True)))
    assert other.exchanges == []
    assert router.wait_until_idle().value(NOT_MOVED, reason="no_engine") == 1


UNFIT = [
    ("grammar", {"response_format": {"type": "json_object"}}),
    ("grammar", {"structured_outputs": {"regex": "a+"}}),
    ("grammar", {"guided_choice": ["a"]}),
    ("grammar", {"tool_choice": "required"}),
    ("several_choices", {"n": 2}),
    ("parameter", {"echo": True}),
    ("parameter", {"logprobs": True}),
    ("parameter", {"truncate_prompt_tokens": 10}),
    ("parameter", {"messages": [message("user", PROMPT), message("assistant", "Yes.")]}),
    ("reasoning", {"include_reasoning": False}),
]
HARMLESS = {"n": 1, "response_format": {"type": "text"}, "tool_choice": "auto", "logprobs": False}


def test_requests_that_could_be_continued_wrongly_are_not(rig):
    for reason, fields in UNFIT:
        writer = rig.write((3, drop))
        rig.assert_ends_in_error(rig.ask(**fields), reason)
        assert len(writer.attempts) == 1, fields
    rig.write((3, drop))
    assert summary(rig.ask(**HARMLESS))["text"] == TEXT


@pytest.mark.parametrize(
    ("reason", "delta"),
    [
        ("tool_call", {"tool_calls": [{"index": 0, "function": {"arguments": '{"a'}}]}),
        ("inside_character", {"content": "\ufffd"}),
        ("unreadable", {"audio": {"data": "AAAA"}}),
    ],
)
def test_output_that_could_be_continued_wrongly_is_not(rig, reason, delta):
    def end_with_delta(exchange):
        exchange.send(event({"choices": [{"index": 0, "delta": delta}]}))
        exchange.drop()

    writer = rig.write((3, end_with_delta))
    rig.assert_ends_in_error(rig.ask(), reason)
    assert len(writer.attempts) == 1


@pytest.mark.parametrize(
    ("reason", "options"),
    [
        ("disabled", {"disable_stream_continuation": True}),
        ("disabled", {"disable_retries": True}),
        ("unknown_engine", {"make": "somebody"}),
        ("budget", {"max_continuation_bytes": 100}),
    ],
)
def test_a_stream_that_is_not_kept_ends_in_an_error(start_rig, reason, options):
    rig = start_rig(**options)
    rig.write((3, drop))
    rig.assert_ends_in_error(rig.ask(), reason)
    assert summary(rig.ask())["text"] == TEXT


def test_output_that_outgrows_the_budget_is_served_and_counted(start_rig):
    rig = start_rig(max_continuation_bytes="8K")
    rig.write(text="word " * 4000)
    assert len(summary(rig.ask(max_tokens=5000))["text"]) == 20000
    assert rig.router.wait_until_idle().value("kvroute_streams_over_budget_total") == 1


def test_a_client_that_leaves_during_a_move_leaves_nothing_behind(rig):
    writer = rig.write((3, drop), (0, hold))
    with rig.router.begin(CHAT, chat(PROMPT, stream=True)):
        rig.router.wait_until(lambda: len(writer.attempts) == 2, "the second attempt")
    writer.attempts[1].wait_until_abandoned()
    assert rig.router.wait_until_idle().total(NOT_MOVED) == 0


def test_the_openai_client_notices_nothing(rig):
    rig.write((5, fail))
    options = {"model": MODEL, "messages": [message("user", PROMPT)]}
    with (
        openai_client(rig.router) as client,
        client.chat.completions.stream(**options, stream_options={"include_usage": True}) as stream,
    ):
        completion = stream.get_final_completion()
    said = completion.choices[0].message
    assert (said.role, said.content) == ("assistant", TEXT)
    assert completion.usage.completion_tokens == TOKENS + 1


def message_events(number, words):
    """A message as llama.cpp streams it."""
    usage = {"input_tokens": 9, "output_tokens": 0}
    opened = {"id": f"msg-{number}", "role": "assistant", "content": [], "usage": usage}
    deltas = [{"index": 0, "delta": {"type": "text_delta", "text": word}} for word in words]
    ending = {"delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": len(words)}}
    named = [
        ("message_start", {"message": opened}),
        ("content_block_start", {"index": 0, "content_block": {"type": "text", "text": ""}}),
        *(("content_block_delta", delta) for delta in deltas),
        *(("content_block_stop", {"index": 0}), ("message_delta", ending), ("message_stop", {})),
    ]
    return [event({"type": name, **data}, name) for name, data in named]


def test_the_anthropic_client_notices_nothing_before_llama_cpp(start_rig):
    def script(exchange):
        if exchange.path == "/tokenize":
            return reply_with({"tokens": [1, 2]})(exchange)
        exchange.start_stream()
        if exchange.json()["messages"][-1] == message("assistant", "One two"):
            return exchange.finish(*message_events(2, [" three"]))
        exchange.send(b"".join(message_events(1, ["One", " two"])[:4]))
        return exchange.drop()

    rig = start_rig(make="llamacpp")
    for engine in rig.engines:
        engine.script = script
    options = {"model": MODEL, "max_tokens": 9, "messages": [message("user", PROMPT)]}
    with anthropic_client(rig.router) as client, client.messages.stream(**options) as stream:
        reply = stream.get_final_message()
    assert (reply.id, [block.text for block in reply.content]) == ("msg-1", ["One two three"])
    assert (reply.usage.input_tokens, reply.usage.output_tokens) == (9, 3)


def test_explanations_spans_and_usage_tell_of_the_whole_reply(start_rig, start_collector):
    collector = start_collector()
    rig = start_rig(**exporting_to(collector))
    writer = rig.write((4, drop))
    rig.ask()

    metrics = rig.router.wait_until_idle()
    assert metrics.total("vllm:num_incoming_requests_total") == 1
    text = rig.router.get("/kvroute/decisions").body.decode()
    assert re.search(rf'"output_tokens":{TOKENS + 1},.*"moves":1,"not_moved":null', text)
    assert '"move_cause":"broken","continued_after_tokens":4' in text

    spans = collector.wait_for_spans(3)
    (taking_over,) = [span for span in spans if span.has({"kvroute.move_cause": "broken"})]
    assert taking_over.attributes["url.full"].startswith(writer.attempts[1].engine.url)
    assert sum(span.has({"kvroute.moves": 1}) and not span.failed for span in spans) == 1
