"""Tenants before two whole vLLMs, through the official clients of all four APIs."""

import openai
import pytest
from four_apis import APIS, ask
from whole_vllm import MODEL

from harness import CHAT, chat, message, prose, worker_urls
from harness.official import openai_client
from harness.tenants import key_of, listing, used

pytest_plugins = ["harness.tenants"]

# The openai client calls the completions API deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

COUNTERS = {
    "prompt_tokens": "vllm:prompt_tokens_total",
    "cached_tokens": "vllm:prompt_tokens_cached_total",
    "output_tokens": "vllm:generation_tokens_total",
}


def engines_counts(engines):
    pages = [engine.metrics() for engine in engines]
    return {kind: sum(page.total(name) for page in pages) for kind, name in COUNTERS.items()}


def test_the_tenants_totals_equal_the_engines(vllms, serve_tenants, report):
    router = serve_tenants(listing(ann={}, bob={}), worker_urls(*vllms))
    before = engines_counts(vllms)
    for number, api in enumerate(APIS):
        for name, stream in ("ann", False), ("bob", True), ("ann", True):
            prompt = prose(number, 600)
            assert list(ask(api, router, prompt, max_tokens=5, stream=stream, key=f"sk-{name}"))

    # This client does not ask for usage, and sees none.
    with openai_client(router, key="sk-bob") as client:
        fields = {"model": MODEL, "max_tokens": 7, "stream": True}
        chunks = [*client.chat.completions.create(messages=[message("user", "Hello")], **fields)]
        chunks += client.completions.create(prompt=["One", "Two"], **fields)
    assert chunks and all(chunk.choices and not chunk.usage for chunk in chunks)

    router.wait_until(lambda: used(router, "ann", "requests") == 8, "ann's requests to end")
    router.wait_until(lambda: used(router, "bob", "requests") == 6, "bob's requests to end")
    counted = {kind: count - before[kind] for kind, count in engines_counts(vllms).items()}
    charged = {kind: used(router, "ann", kind) + used(router, "bob", kind) for kind in COUNTERS}
    report(f"the engines counted {counted}")
    assert charged == counted and all(counted.values())
    assert used(router, "ann", "estimated_tokens") == used(router, "bob", "estimated_tokens") == 0


@pytest.mark.parametrize("api", APIS)
def test_an_isolated_tenant_hits_only_its_own_cache(vllms, serve_tenants, api):
    router = serve_tenants(listing(ann={"isolate_cache": True}, bob={}), worker_urls(vllms[0]))

    def is_cached(name, prompt):
        before = engines_counts(vllms)["cached_tokens"]
        assert list(ask(api, router, prompt, max_tokens=1, stream=False, key=f"sk-{name}"))
        return engines_counts(vllms)["cached_tokens"] > before

    names = ["ann", "bob", "ann", "bob"]
    assert [is_cached(name, prose(1, 600)) for name in names] == [False, False, True, True]


def test_the_official_client_understands_a_refusal(vllms, serve_tenants):
    router = serve_tenants(listing(ann={"requests_per_minute": 1}), worker_urls(*vllms))
    assert router.post(CHAT, chat("Hello", model=MODEL, max_tokens=1), key_of("ann")).status == 200
    with pytest.raises(openai.RateLimitError) as refusal:
        list(ask(APIS[0], router, "Hello", max_tokens=1, stream=True, key="sk-ann"))
    assert 0 < int(refusal.value.response.headers["retry-after"]) <= 60


def test_a_response_in_vllms_store_is_its_tenants_alone(start_vllms, serve_tenants):
    (engine,) = start_vllms(1, environment={"VLLM_ENABLE_RESPONSES_API_STORE": 1})
    one, other = (serve_tenants(listing(ann={}, bob={}), worker_urls(engine)) for _ in range(2))
    fields = {"model": MODEL, "input": "Hello", "max_output_tokens": 2}
    with openai_client(one, key="sk-ann") as client:
        stored = client.responses.create(**fields).id

    with openai_client(other, key="sk-bob") as client:
        with pytest.raises(openai.NotFoundError):
            client.responses.retrieve(stored)
        with pytest.raises(openai.NotFoundError):
            client.responses.create(previous_response_id=stored, **fields)
    with openai_client(other, key="sk-ann") as client:
        assert client.responses.retrieve(stored).id == stored
        assert client.responses.create(previous_response_id=stored, **fields).output_text
