"""The router, with default settings, before two whole vLLMs when an engine or a request is bad."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice

import anthropic
import pytest
from four_apis import APIS, ask, messages
from whole_vllm import MODEL, QUICK_STEPS, STALLED, StepTimes, WholeVllm

from harness import CHAT, chat, prose, static_backends, worker_urls

# The openai client calls the completions API deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

SCRIPTED_REPLY = " the the the"

# vLLM answers each of these with 500, although the fault is the request's.
MALFORMED_FIELDS = {
    "tool": {
        "tools": [{"type": "function", "name": "f"}],
        "tool_choice": {"type": "function", "function": {"name": "f"}},
    },
    "structured_outputs": {"structured_outputs": "x"},
}


def short_reply(api, router, prompt, stream):
    return "".join(ask(api, router, prompt, max_tokens=3, stream=stream))


def assert_every_api_is_served(router, prompt):
    for api in APIS:
        for stream in (False, True):
            assert short_reply(api, router, prompt, stream) == SCRIPTED_REPLY


def wait_until_used(router, engine):
    """Sends new prompts, all of which must be served, until one of them reaches the engine."""
    numbers = count()

    def finished_requests():
        return engine.metrics().total("vllm:request_success_total")

    before = finished_requests()

    def is_used():
        router.served_by(CHAT, chat(f"{next(numbers)} is new", model=MODEL, max_tokens=1))
        return finished_requests() > before

    router.wait_until(is_used, f"a request to reach {engine}")


@pytest.mark.parametrize("kill", [WholeVllm.kill, WholeVllm.kill_core])
def test_a_death_costs_only_the_streams_that_cannot_move(vllms, start_router, cleanup, kill):
    victim, survivor = vllms
    pool = cleanup.enter_context(ThreadPoolExecutor(max_workers=16))
    router = start_router(worker_urls(*vllms))
    production_stack_router = start_router(static_backends(*vllms))
    routers = [router, production_stack_router]

    # While the survivor is drained, every request goes to the victim.
    for each in routers:
        each.wait_for_engines(*vllms)
        assert each.post("/kvroute/drain", {"url": survivor.url}).status == 200

    victim.set_step_times(StepTimes(step_secs=0.1))
    begun = [ask(api, router, "Go on", max_tokens=900, stream=True) for api in APIS]

    # Until a reply has repeated its beginning, more of the same looks like starting over.
    openings = ["".join(islice(pieces, 10)) for pieces in begun]

    # These requests have had no output. Under production-stack's flags an error status is final,
    # and a dead core answers with one unless the reply is a stream.
    victim.set_step_times(STALLED)
    already_open = victim.open_requests()
    waiting = [
        pool.submit(short_reply, api, each, "Wait", stream)
        for api in APIS
        for each, stream in [(router, False), (router, True), (production_stack_router, True)]
    ]
    victim.wait_until(
        lambda: victim.open_requests() == already_open + len(waiting), "the requests to arrive", 60
    )
    for each in routers:
        assert each.post("/kvroute/resume", {"url": survivor.url}).status == 200

    kill(victim)

    assert [reply.exception() or reply.result() for reply in waiting] == [SCRIPTED_REPLY] * 12
    for api, opening, pieces in zip(APIS, openings, begun, strict=True):
        if api is not messages:
            assert opening + "".join(pieces) == " the" * 900
            continue
        with pytest.raises(anthropic.APIStatusError) as raised:
            list(pieces)
        assert raised.value.body, "the stream must end with an error event, and not just break off"
    for each in routers:
        assert_every_api_is_served(each, "One engine is left")
        each.wait_until_idle()

    victim.set_step_times(QUICK_STEPS)
    victim.restart()
    for each in routers:
        wait_until_used(each, victim)


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("fault", MALFORMED_FIELDS)
def test_a_malformed_request_harms_only_its_sender(vllms, start_router, naming, fault, stream):
    router = start_router(naming(*vllms))
    router.wait_for_engines(*vllms)

    # The bad requests come in runs, since a success in between would reset a count of failures.
    for run, api in enumerate(APIS):
        for number in range(25):
            body = chat(f"{run} {number}", model=MODEL, stream=stream, **MALFORMED_FIELDS[fault])
            response = router.post(CHAT, json.dumps(body))
            assert b'"InternalServerError"' in response.body, "the sender gets vLLM's own error"
        assert short_reply(api, router, f"Bystander {run}", stream) == SCRIPTED_REPLY

    assert router.healthy_engines() == {engine.url for engine in vllms}
    assert router.metrics().total("vllm_router_cb_state") == 0
    for engine in vllms:
        wait_until_used(router, engine)


@pytest.mark.parametrize("api", APIS)
def test_a_paused_engines_stream_goes_to_the_other(vllms, start_router, api):
    """A paused vLLM answers a stream with 200, and fails it only afterwards."""
    router = start_router(worker_urls(*vllms))
    prompt = prose("a prompt that draws its repeats to one engine", 1500)
    assert short_reply(api, router, prompt, stream=True) == SCRIPTED_REPLY
    (decision,) = router.get("/kvroute/decisions").json()["decisions"]
    (holder,) = (engine for engine in vllms if engine.url == decision["engine"])

    assert holder.request("POST", "/pause").status == 200
    assert short_reply(api, router, prompt, stream=True) == SCRIPTED_REPLY

    assert holder.request("POST", "/resume").status == 200
    wait_until_used(router, holder)


def test_full_queues_cost_only_the_excess(start_vllms, start_router):
    engines = start_vllms(2, flags=["--max-num-queued-reqs", 2])
    router = start_router(worker_urls(*engines))
    router.wait_for_engines(*engines)
    for engine in engines:
        engine.set_step_times(STALLED)

    burst = [router.begin(CHAT, chat(f"{n} of many", model=MODEL, max_tokens=3)) for n in range(24)]
    router.wait_until(lambda: sum(c.has_input(0) for c in burst) == 20, "the excess to be refused")
    for engine in engines:
        engine.set_step_times(QUICK_STEPS)
    assert Counter(client.read_response().status for client in burst) == {200: 4, 503: 20}

    assert_every_api_is_served(router, "There is room again")
    for engine in engines:
        wait_until_used(router, engine)
