"""How the router gets a prompt's token ids. A coordinator's lookups show which ids it used."""

import pytest

from harness import (
    CHAT,
    DONE,
    MODEL,
    Part,
    answer,
    chat,
    encode,
    hold,
    message,
    multipart,
    prose,
    reply_with,
    token,
    wait_until,
    worker_urls,
)

COMPLETIONS = "/v1/completions"
RENDER = CHAT + "/render"
CALLS = "kvroute_tokenizer_calls_total"
IDS = [11, 22, 33]
RENDERED = reply_with({"token_ids": IDS, "features": None})
TOKENIZED = reply_with({"count": 3, "tokens": IDS, "token_strs": None})
NOT_FOUND = reply_with({"detail": "Not Found"}, 404)


class Rig:
    """One engine, whose token routes run `scripts[path]` and give 404 if there is none."""

    def __init__(self, engine, coordinator):
        self.engine, self.coordinator = engine, coordinator
        self.scripts = {RENDER: RENDERED}
        self.inference = answer
        self.calls = []
        engine.script = self._serve

    def _serve(self, exchange):
        if exchange.path.endswith(("/render", "/tokenize")):
            script = self.scripts.get(exchange.path, NOT_FOUND)
            self.calls.append(exchange)
            script(exchange)
        else:
            self.inference(exchange)

    def paths(self):
        return [call.path for call in self.calls]

    def wait_for_call(self, number):
        wait_until(lambda: len(self.calls) >= number, f"call {number} to a token route")
        return self.calls[number - 1]

    def looked_up(self):
        return [lookup.json()["token_ids"] for lookup in self.coordinator.exchanges]


@pytest.fixture
def rig(start_engine):
    coordinator = start_engine(script=reply_with({"chunks": 0, "results": []}))
    coordinator.routes["/instances"] = reply_with({"instances": []})
    return Rig(start_engine(models=[MODEL, "other"]), coordinator)


@pytest.fixture
def start(rig, start_router):
    """Starts a router that never tires of waiting for tokens, unless told to."""
    usual = {"policy": "kvaware", "kv_aware_token_wait": 600}
    return lambda **options: start_router(
        worker_urls(rig.engine), lmcache_coordinator_url=rig.coordinator.url, **usual | options
    )


def sources(router):
    samples = router.metrics().select("kvroute_token_sources_total")
    return {sample.labels["source"]: sample.value for sample in samples if sample.value}


def test_ids_in_the_request_cost_no_call(rig, start):
    router = start()
    ids = [0, 7, 2**32 - 1]
    for path, fields in [
        (COMPLETIONS, {"prompt": ids}),
        (COMPLETIONS, {"prompt": [ids]}),
        ("/v1/embeddings", {"input": ids}),
        ("/generate", {"input_ids": ids}),
        ("/inference/v1/generate", {"token_ids": ids}),
    ]:
        router.served_by(path, {"model": MODEL, **fields})
    assert rig.looked_up() == [ids] * 5
    assert rig.calls == []
    assert sources(router) == {"request": 5}


@pytest.mark.parametrize(
    ("path", "fields", "reply"),
    [
        (CHAT, '"messages": [{"content":"caf\\u00e9","role":"user"}]', {"token_ids": IDS}),
        (COMPLETIONS, '"prompt": "hi"', [{"token_ids": IDS}]),
        ("/v1/responses", '"input": "hi"', {"token_ids": IDS}),
    ],
)
def test_a_render_route_gets_the_request_as_sent(rig, start, path, fields, reply):
    rig.scripts = {f"{path}/render": reply_with(reply)}
    router = start(api_key="engine-key")
    body = f'{{ "model":"{MODEL}", {fields}, "top_p":1.0E0 }}'.encode()
    router.served_by(path, body, {"Authorization": "Bearer client-key"})

    (call,) = rig.calls
    assert (call.method, call.body) == ("POST", body)
    assert call.headers.get("authorization") == "Bearer engine-key"
    assert rig.looked_up() == [IDS]
    assert sources(router) == {"engine": 1}
    assert router.metrics().decisions().total() == 1


@pytest.mark.parametrize("status", [404, 401])
def test_an_engine_that_will_not_render_is_asked_only_once(rig, start, status):
    rig.scripts = {RENDER: reply_with(status=status), "/tokenize": TOKENIZED}
    router = start(threads=2)
    for n in range(3):
        router.served_by(CHAT, chat(f"question {n}"))
    assert rig.paths() == [RENDER, *["/tokenize"] * 3]
    assert rig.looked_up() == [IDS] * 3
    assert router.metrics().total(CALLS) == router.metrics().total(CALLS, outcome="success") == 3


def test_one_request_for_an_unknown_model_does_not_end_rendering(rig, start):
    rig.scripts = {}
    router = start()
    router.served_by(CHAT, chat("hello", model="misspelt"))
    rig.scripts = {RENDER: RENDERED, "/tokenize": TOKENIZED}
    router.served_by(CHAT, chat("hello"))
    assert rig.paths() == [RENDER, "/tokenize", RENDER]


def test_tokenize_gets_what_shapes_a_chat_and_nothing_else(rig, start):
    rig.scripts = {"/tokenize": TOKENIZED}
    router = start()
    messages = '[ {"content":"caf\\u00e9" , "role":"user"} ]'
    tools = '[{"z":1.0E0, "a":{}}]'
    rest = '"stream":true,"add_generation_prompt":false,"continue_final_message":true,"n":2'
    router.served_by(CHAT, f'{{"tools":{tools},"model":"{MODEL}","messages":{messages},{rest}}}')

    call = rig.calls[-1]
    assert encode(messages) in call.body
    assert encode(tools) in call.body
    assert call.json() == chat(
        "café",
        tools=[{"z": 1, "a": {}}],
        add_generation_prompt=False,
        continue_final_message=True,
    )


def test_tokenize_gets_the_template_arguments_that_the_chat_route_would_add(rig, start):
    rig.scripts = {"/tokenize": TOKENIZED}
    router = start()
    own = {"enable_thinking": False, "tone": "dry"}
    for fields, arguments in [
        ({"reasoning_effort": "low"}, {"reasoning_effort": "low", "enable_thinking": True}),
        ({"reasoning_effort": "none"}, {"reasoning_effort": "none", "enable_thinking": False}),
        (
            {"reasoning_effort": "low", "chat_template_kwargs": own},
            own | {"reasoning_effort": "low"},
        ),
        ({"documents": [{"text": "d"}]}, {"documents": [{"text": "d"}]}),
        ({"chat_template_kwargs": own}, own),
    ]:
        router.served_by(CHAT, chat("hi", **fields))
        assert rig.calls[-1].json() == chat("hi", chat_template_kwargs=arguments)


@pytest.mark.parametrize(
    ("path", "field"), [(COMPLETIONS, "prompt"), ("/v1/embeddings", "input"), ("/generate", "text")]
)
def test_tokenize_gets_a_plain_prompt(rig, start, path, field):
    rig.scripts = {"/tokenize": TOKENIZED}
    router = start()
    router.served_by(path, {"model": MODEL, field: "one", "max_tokens": 1})
    assert rig.calls[-1].json() == {"model": MODEL, "prompt": "one"}
    router.served_by(path, {"model": MODEL, field: ["two"], "add_special_tokens": False})
    assert rig.calls[-1].json() == {"model": MODEL, "prompt": "two", "add_special_tokens": False}
    assert rig.looked_up() == [IDS] * 2


def test_what_has_no_single_list_of_tokens_goes_without(rig, start):
    router = start()
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    requests = [
        (CHAT, chat(message("user", [{"type": "text", "text": "What is it?"}, picture]))),
        (CHAT, chat(prose("huge", 3 << 20))),
        (COMPLETIONS, {"model": MODEL, "prompt": [[1, 2], [3]]}),
        (COMPLETIONS, {"model": MODEL, "prompt": [1, 2**32]}),
        ("/v1/embeddings", {"model": MODEL, "input": ["one", "two"]}),
        ("/v1/audio/transcriptions", *multipart(Part("file", "x", "a.wav"), Part("model", MODEL))),
    ]
    for request in requests:
        router.served_by(*request)
    assert rig.paths() == rig.looked_up() == []
    assert sources(router) == {"none": len(requests)}


def test_no_tokens_are_fetched_without_a_feed_or_a_use_for_them(rig, start, start_router):
    for router in (start_router(worker_urls(rig.engine)), start(policy="roundrobin")):
        router.served_by(CHAT, chat("hello"))
        assert sources(router) == {}
    assert rig.paths() == rig.looked_up() == []


def test_a_repeated_prompt_costs_no_call(rig, start):
    router = start(threads=4)
    for n in range(8):
        router.served_by(CHAT, chat("hello", temperature=n, stream=n % 2 == 0))
    assert rig.paths() == [RENDER]
    assert rig.looked_up() == [IDS] * 8
    assert sources(router) == {"engine": 1, "memory": 7}


def test_what_changes_the_tokens_is_asked_again(rig, start):
    router = start()
    bodies = [
        chat("hello"),
        chat("hello", model="other"),
        chat("hello", add_generation_prompt=False),
        chat("hello", chat_template_kwargs={"enable_thinking": False}),
        chat("hello", reasoning_effort="low"),
        chat("hello", tools=[{"type": "function"}]),
        chat("hello", message("assistant", "Hi."), "Go on."),
        chat(message("system", "hello")),
    ]
    for body in bodies * 2:
        router.served_by(CHAT, body)
    assert [call.json() for call in rig.calls] == bodies


def test_token_memory_forgets_the_oldest(rig, start):
    rig.scripts[RENDER] = reply_with({"token_ids": [1] * 4000})
    router = start(token_memory="64K")
    for n in [*range(8), 7, 0]:
        router.served_by(CHAT, chat(f"question {n}"))
    assert [call.json() for call in rig.calls] == [chat(f"question {n}") for n in [*range(8), 0]]


def test_a_failed_call_fails_no_request_and_is_not_remembered(rig, start):
    router = start()
    failures = [
        reply_with({"token_ids": IDS}, 500),
        reply_with(status=400),
        reply_with('{"token_ids":[1,'),
        reply_with({"token_ids": []}),
        reply_with({"token_ids": [1, -2]}),
        reply_with({"token_ids": [1, "2"]}),
        reply_with([{"token_ids": [1]}, {"token_ids": [2]}]),
        reply_with({"token_ids": IDS, "features": "x" * (5 << 20)}),
        lambda exchange: exchange.drop(),
    ]
    for rig.scripts[RENDER] in [*failures, RENDERED]:
        router.served_by(CHAT, chat("hello"))
    assert set(rig.paths()) == {RENDER}
    assert rig.looked_up() == [IDS]
    assert sources(router) == {"none": len(failures), "engine": 1}
    assert router.metrics().total(CALLS, outcome="failure") == len(failures)


def test_a_stalled_tokenizer_holds_up_only_those_who_wait_for_it(rig, start):
    rig.inference = hold
    router = start(threads=1)
    client = router.begin(COMPLETIONS, {"model": MODEL, "prompt": IDS, "stream": True})
    stream = rig.engine.next_exchange()
    stream.start_stream()
    stream.send(token("zero"))
    response = client.read_head()
    assert response.next_event() == token("zero")

    rig.scripts[RENDER], rig.inference = hold, answer
    waiting = []
    for n in range(1, 5):
        waiting.append(router.begin(CHAT, chat(prose(n, 120_000))))
        rig.wait_for_call(n)
        assert router.get("/health").status == 200
        stream.send(token(f"{n}"))
        assert response.next_event() == token(f"{n}")
    stream.finish(DONE)
    assert router.metrics().decisions().total() == 1

    for call, client in zip(rig.calls, waiting, strict=True):
        call.reply({"token_ids": list(range(30_000))})
        assert client.read_response().status == 200
    assert rig.looked_up()[1:] == [list(range(30_000))] * 4


@pytest.mark.parametrize(
    ("options", "hit"),
    [
        ({"policy": "least_delay"}, "least_delay/primary/cache_hit"),
        ({"kv_aware_token_wait": "30ms", "token_wait": 600}, "kvaware/primary/cache_hit"),
    ],
)
def test_past_the_deadline_a_request_goes_by_history(rig, start, options, hit):
    rig.scripts[RENDER] = hold
    router = start(**options)
    for _ in range(2):
        router.served_by(CHAT, chat(prose("long", 120_000)))
    assert sources(router) == {"none": 2}
    assert router.metrics().decisions()[hit] == 1
    assert router.metrics().total(CALLS) == 0, "the calls are still open"


def test_a_late_answer_serves_the_same_prompt_and_the_next_turn(rig, start):
    rig.scripts[RENDER] = hold
    router = start(policy="least_delay")
    router.served_by(CHAT, chat("hello"))
    RENDERED(rig.wait_for_call(1))
    router.wait_for_metric(CALLS, 1, outcome="success")

    router.served_by(CHAT, chat("hello"))
    router.served_by(CHAT, chat("hello", message("assistant", "Hi."), "Go on."))
    router.served_by(CHAT, chat("goodbye"))
    assert sources(router) == {"none": 2, "memory": 1, "earlier_turn": 1}


def test_a_client_may_leave_while_its_tokens_are_fetched(rig, start):
    rig.scripts[RENDER] = hold
    router = start()
    client = router.begin(CHAT, chat("hello"))
    call = rig.wait_for_call(1)
    client.close()
    router.wait_until_idle()
    RENDERED(call)
    router.wait_for_metric(CALLS, 1, outcome="success")

    router.served_by(CHAT, chat("hello"))
    assert sources(router) == {"memory": 1}
    assert router.metrics().decisions().total() == 1


def test_open_calls_are_bounded(rig, start):
    rig.scripts[RENDER] = hold
    router = start(threads=1)
    for n in range(64):
        router.begin(CHAT, chat(f"question {n}"))
    rig.wait_for_call(64)
    router.served_by(CHAT, chat("one too many"))
    assert len(rig.calls) == 64
    assert sources(router) == {"none": 1}
