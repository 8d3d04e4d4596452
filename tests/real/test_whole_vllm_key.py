"""For pairs of requests that differ in one field, the router predicts what a whole vLLM reuses."""

import json
from contextlib import ExitStack
from pathlib import Path

import pytest
from whole_vllm import BLOCK_TOKENS, MODEL, kv_event_flags

from harness import CHAT, message, prose, wait_until, worker_urls

COMPLETIONS, MESSAGES, RESPONSES = "/v1/completions", "/v1/messages", "/v1/responses"
QUEUE_PLACES = 4
FEED_SUPERSEDES_SECS = 0.5  # For this long after an event, the router also counts its history.

FLAGS = [
    *("--chat-template", Path(__file__).with_name("full_template.jinja")),
    *("--enable-auto-tool-choice", "--tool-call-parser", "hermes", "--reasoning-parser", "olmo3"),
    *("--enable-scale-out", "--trust-request-chat-template"),
    *("--max-num-queued-reqs", QUEUE_PLACES),
]

TEXT = prose("text", 1500)
USER = message("user", TEXT)
BASES = {
    CHAT: {"messages": [USER], "max_tokens": 1},
    MESSAGES: {"messages": [USER], "max_tokens": 1},
    COMPLETIONS: {"prompt": TEXT, "max_tokens": 1},
    RESPONSES: {"input": TEXT, "max_output_tokens": 1},
}


def billing_header(value):
    return f"x-anthropic-billing-header: cc_version=2.1; cch={value};"


def system_blocks(*texts):
    return {"system": [{"type": "text", "text": text} for text in texts]}


def system_message(text):
    return {"messages": [message("system", text), USER]}


def tool(*names):
    schema = {"type": "object", "properties": {name: {"type": "string"} for name in names}}
    return {"tools": [{"type": "function", "function": {"name": "f", "parameters": schema}}]}


def thinking(signature):
    block = {"type": "thinking", "thinking": "Hm.", "signature": signature}
    return {"messages": [message("user", "Hi"), message("assistant", [block]), USER]}


def reasoning(text):
    return {"messages": [message("user", "Hi"), message("assistant", "Yes?", reasoning=text), USER]}


def truncated(ending, **fields):
    return {"prompt": TEXT + ending, "truncate_prompt_tokens": 200, **fields}


# Each pair is a path, and what its first and second request add to that path's base.
REUSED = {
    "sampling": (CHAT, {}, {"temperature": 0.5, "seed": 1, "stop": ["x"], "user": "ann"}),
    "billing block": (MESSAGES, *(system_blocks(billing_header(n), "Be brief.") for n in "12")),
    "billing line": (CHAT, *(system_message(f"{billing_header(n)}\nBe brief.") for n in "12")),
    "thinking signature": (MESSAGES, thinking("a"), thinking("b")),
    "thinking switch": (CHAT, {}, {"chat_template_kwargs": {"enable_thinking": False}}),
    "functions": (CHAT, {}, {"functions": [{"name": "f"}]}),
    "tool_choice": (CHAT, tool("a"), {**tool("a"), "tool_choice": "none"}),
    "place of the effort": (
        CHAT,
        {"reasoning_effort": "low"},
        {"chat_template_kwargs": {"reasoning_effort": "low"}},
    ),
    "form of the input": (RESPONSES, {}, {"input": [USER]}),
    "prompt_cache_key": (RESPONSES, {}, {"prompt_cache_key": "a"}),
    "same salt": (MESSAGES, {"cache_salt": "a"}, {"cache_salt": "a"}),
    "limit that is not reached": (COMPLETIONS, {}, {"truncate_prompt_tokens": 1900}),
    "echo alone": (COMPLETIONS, {}, {"echo": True}),
}

NOT_REUSED = {
    **{f"salt on {path}": (path, {}, {"cache_salt": "a"}) for path in BASES},
    "system text": (MESSAGES, system_blocks("Be brief."), system_blocks("Be kind.")),
    "instructions": (RESPONSES, {"instructions": "Be brief."}, {"instructions": "Be kind."}),
    "reasoning_effort": (CHAT, {}, {"reasoning_effort": "high"}),
    "reasoning.effort": (RESPONSES, {}, {"reasoning": {"effort": "high"}}),
    "output_config.effort": (MESSAGES, {}, {"output_config": {"effort": "high"}}),
    "chat_template_kwargs": (CHAT, {}, {"chat_template_kwargs": {"persona": "pirate"}}),
    "chat_template": (CHAT, {}, {"chat_template": "{{ messages[0].content }}"}),
    "order in a tool's schema": (CHAT, tool("a", "b"), tool("b", "a")),
    "title of a document": (CHAT, *({"documents": [{"title": t, "text": "x"}]} for t in "ab")),
    "earlier reasoning": (CHAT, reasoning("One."), reasoning("Two.")),
    "truncation": (COMPLETIONS, truncated(""), truncated(" and then some")),
    "prompt_logprobs": (COMPLETIONS, {}, {"prompt_logprobs": 0}),
    "echo in a chat": (CHAT, {}, {"echo": True}),
}


@pytest.fixture(scope="module")
def vllm(launch_vllms):
    with ExitStack() as stack:
        yield launch_vllms(stack, 1, flags=FLAGS)[0]


def post(server, path, fields):
    return server.request("POST", path, json.dumps({"model": MODEL, **BASES[path], **fields}))


def send(router, path, fields):
    """Returns the router's record of the request, which has its prediction and vLLM's report."""
    response = post(router, path, fields)
    assert response.status == 200, response
    router.wait_until_idle()
    return router.get("/kvroute/decisions?limit=1").json()["decisions"][0]


def cached_share(record, kind):
    return (record[f"{kind}_cached_tokens"] or 0) / record[f"{kind}_prompt_tokens"]


def wait_for_events(router, heard):
    def has_settled():
        metrics = router.metrics()
        ages = [sample.value for sample in metrics.select("kvroute_feed_age_seconds")]
        is_heard = metrics.total("kvroute_feed_messages_total") > heard
        return is_heard and min(ages, default=0) > FEED_SUPERSEDES_SECS

    wait_until(has_settled, "the KV events of a request")


@pytest.mark.parametrize("case", [*REUSED, *NOT_REUSED])
def test_the_history_predicts_whether_a_prompt_is_reused(vllm, start_router, case):
    path, first, second = (REUSED | NOT_REUSED)[case]
    vllm.reset_cache()
    router = start_router(worker_urls(vllm))
    send(router, path, first)
    record = send(router, path, second)

    # Without tokens the router only estimates lengths, and it cannot see a template's own text.
    for kind in ("reported", "predicted"):
        assert cached_share(record, kind) == pytest.approx(int(case in REUSED), abs=0.1), kind


@pytest.mark.parametrize("path", BASES)
def test_kv_events_tell_of_a_prompt_that_went_past_the_router(vllm, start_router, path):
    vllm.reset_cache()
    router = start_router([*worker_urls(vllm), *kv_event_flags(vllm)], token_wait=60)
    first, second = REUSED["billing block"][1:] if path == MESSAGES else ({}, {})

    # The subscription begins a moment after the router does.
    def is_heard():
        vllm.reset_cache()
        assert post(vllm, path, first).status == 200
        return router.metrics().total("kvroute_feed_messages_total") > 0

    wait_until(is_heard, "the first KV event")
    wait_for_events(router, 0)

    # vLLM gives 404 for an unknown model, which must not pass for a missing render route.
    assert post(router, path, {"model": "misspelt"}).status == 404

    record = send(router, path, second)
    cached = record["reported_cached_tokens"]
    assert cached >= record["reported_prompt_tokens"] - BLOCK_TOKENS
    assert abs(record["predicted_cached_tokens"] - cached) <= BLOCK_TOKENS
    assert router.metrics().total("kvroute_token_sources_total", source="engine") == 1


SURROGATE, WIDE = "a\ud83d", 10**30
SCHEMA = {"type": "object", "properties": {"a": {"type": "string", "default": WIDE}}}
FORMAT = {"type": "json_schema", "name": "n", "schema": SCHEMA}

# Sent straight to vLLM, each of these takes a place in its queue for good.
LEAKS = [
    *((CHAT, {name: SURROGATE}) for name in ["stop", "request_id", "session_id"]),
    *(
        (CHAT, {name: {"a": SURROGATE}})
        for name in ["vllm_xargs", "kv_transfer_params", "ec_transfer_params"]
    ),
    *((CHAT, {"chat_template_kwargs": {"a": value}}) for value in [SURROGATE, WIDE]),
    (CHAT, {"documents": [{"title": "a", "text": "b", "source": SURROGATE}]}),
    (CHAT, {"structured_outputs": {"json": SCHEMA}}),
    (CHAT, {"response_format": {"type": "json_schema", "json_schema": FORMAT}}),
    (CHAT, {"repetition_detection": {"max_pattern_size": WIDE, "min_count": WIDE}}),
    (COMPLETIONS, {"thinking_token_budget": WIDE}),
    (RESPONSES, {"text": {"format": FORMAT}}),
    (MESSAGES, {"stop_sequences": [SURROGATE]}),
    (MESSAGES, {"output_config": {"format": FORMAT}}),
]


def test_requests_that_would_clog_the_queue_are_refused(vllm, start_router):
    def has_every_place_free():
        return post(vllm, COMPLETIONS, {"n": QUEUE_PLACES}).status == 200

    router = start_router(worker_urls(vllm))
    for path, fields in LEAKS:
        response = post(router, path, fields)
        assert response.status == 400, fields
        assert f"'{next(iter(fields))}' holds" in response.json()["error"]["message"]
    assert has_every_place_free()

    # This spoils the engine, so it comes last. Once vLLM frees the place, the refusal can go.
    assert post(vllm, *LEAKS[0]).status == 500
    assert not has_every_place_free()
