"""Only a real prefill earns cache credit, is timed, or has its tokens counted."""

import pytest

from harness import CHAT, MODEL, chat, prose, reply_with, worker_urls

# Long enough for one sample of speed.
LONG = prose("long", 80_000)
RESPONSE = {"model": MODEL, "input": LONG}


@pytest.fixture
def engine(start_engine):
    """Its cards give no length of context, so that the long prompt fits."""
    engine = start_engine()
    engine.routes["/v1/models"] = reply_with({"data": [{"id": MODEL}]})
    return engine


def weigh(router, body):
    """How the one engine would be weighed for that chat."""
    router.wait_until_idle()
    (attempt,) = router.post("/kvroute/explain", body).json()["attempts"]
    (candidate,) = attempt["candidates"]
    return candidate


@pytest.mark.parametrize(
    ("path", "status", "is_prefill"),
    [
        (CHAT, 200, True),
        (CHAT, 400, False),
        (CHAT + "/render", 200, False),
        ("/v1/messages/render", 200, False),
        ("/v1/messages/count_tokens", 200, False),
        ("/v1/tokenize", 200, False),
        ("/tokenize", 200, False),
    ],
)
def test_only_a_prefill_earns_credit(engine, start_router, path, status, is_prefill):
    router = start_router(worker_urls(engine))
    engine.script = reply_with({}, status=status)
    assert router.post(path, chat(LONG)).status == status
    assert (weigh(router, chat(LONG))["cached_tokens"] > 0) == is_prefill


@pytest.mark.parametrize(
    ("path", "body", "status", "is_timed"),
    [
        ("/v1/responses", RESPONSE, 200, True),
        ("/v1/responses", RESPONSE, 400, False),
        ("/v1/responses", RESPONSE | {"background": True}, 200, False),
        ("/v1/responses/render", RESPONSE, 200, False),
        ("/v1/videos", {"prompt": LONG}, 200, False),
        ("/v1/not-yet-invented", RESPONSE, 200, False),
    ],
    ids=["prefill", "error", "background", "render", "job", "unknown"],
)
def test_only_a_prefill_is_timed(engine, start_router, path, body, status, is_timed):
    router = start_router(worker_urls(engine))
    other = chat(prose("other", 4000))
    before_s = weigh(router, other)["cost"]
    engine.script = reply_with({}, status=status)
    assert router.post(path, body).status == status

    # Any prompt can raise the cost a little, but only a speed that was learnt can lower it.
    assert (weigh(router, other)["cost"] < before_s) == is_timed


def test_fetching_a_stored_response_does_not_count_its_tokens_again(engine, start_router):
    router = start_router(worker_urls(engine))
    engine.script = reply_with({"id": "resp_1", "usage": {"input_tokens": 7, "output_tokens": 2}})
    assert router.post("/v1/responses", {"model": MODEL, "input": "a"}).status == 200
    assert router.get("/v1/responses/resp_1").status == 200
    assert router.wait_until_idle().total("vllm:input_tokens_total") == 7
