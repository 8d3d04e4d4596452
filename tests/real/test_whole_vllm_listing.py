"""A whole vLLM that chooses its own ports for KV events, and the simulated engine beside it."""

import json
import re
from contextlib import ExitStack
from itertools import groupby

import pytest
from whole_vllm import BLOCK_TOKENS, MODEL

from harness import CHAT, Client, Process, chat, message, prose, run_kvroute, worker_urls
from harness.router import BINARY

# For port 0, vLLM binds only the address in VLLM_HOST_IP, which is on loopback here.
EVENTS = {"enable_kv_cache_events": True, "endpoint": "tcp://*:0", "replay_endpoint": "tcp://*:0"}


@pytest.fixture(scope="module")
def vllm(launch_vllms):
    with ExitStack() as stack:
        yield launch_vllms(stack, 1, flags=["--kv-events-config", json.dumps(EVENTS)])[0]


def test_one_flag_follows_the_events_even_after_a_restart(vllm, start_router):
    def store(seed):
        body = chat(prose(seed, 1500), model=MODEL, max_tokens=1)
        usage = vllm.request("POST", CHAT, body).json()["usage"]
        return body, usage["prompt_tokens"] // BLOCK_TOKENS

    assert "Add --kv-events" in run_kvroute("check", *worker_urls(vllm)).stdout

    # Only a replay can tell of blocks that were stored before the router started.
    vllm.reset_cache()
    body, blocks = store("before")
    router = start_router([*worker_urls(vllm), "--kv-events"], policy="kvaware")
    router.wait_for_metric("kvroute_feed_blocks", blocks)
    usage = router.post(CHAT, body).json()["usage"]
    router.wait_until_idle()
    (decision,) = router.get("/kvroute/decisions?limit=1").json()["decisions"]
    assert (
        decision["predicted_cached_tokens"] == usage["prompt_tokens_details"]["cached_tokens"] > 0
    )

    vllm.restart()
    router.wait_for_metric("kvroute_feed_blocks", 0)
    router.wait_for_metric("kvroute_feed_blocks", store("after")[1])


def shape(stream):
    """The order of a stream's kinds of event, and the names in each event's usage."""
    events = [json.loads(data) for data in re.findall(rb"data: (\{.*)", stream.body)]
    holders = [event.get("message") or event.get("response") or event for event in events]
    kinds = [kind for kind, _ in groupby(event["type"] for event in events)]
    return kinds, [sorted(holder["usage"]) for holder in holders if holder.get("usage")]


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/messages", {"messages": [message("user", "Hello")], "max_tokens": 3}),
        ("/v1/responses", {"input": "Hello", "max_output_tokens": 3}),
    ],
)
def test_a_simulated_engine_streams_as_vllm_does(vllm, tmp_path, cleanup, path, body):
    engines = Process([BINARY, "engines", "--engines", 1], tmp_path / "log")
    cleanup.callback(engines.terminate)
    port = int(engines.wait_for_output(r"^http://127.0.0.1:(\d+)\n")[1])

    with Client("127.0.0.1", port) as client:
        simulated = shape(client.post(path, {**body, "stream": True}))
    assert simulated == shape(vllm.request("POST", path, {**body, "model": MODEL, "stream": True}))
