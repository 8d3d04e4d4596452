"""`kvroute engines`, and the live replay that plays a trace to them."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from harness import CHAT, DONE, Client, Metrics, Process, chat, prose, request_bytes, run_kvroute
from harness.router import BINARY, REPOSITORY
from replaying.prompts import Arrival, spread


@pytest.fixture
def clients(tmp_path, cleanup):
    """One for each of two engines."""
    flags = ["--engines", 2, "--kv-tokens", 8192, "--engine-speeds", 100, "--stream-interval", 4]
    engines = Process([BINARY, "engines", *flags], tmp_path / "log")
    try:
        ports = engines.wait_for_output(
            r"^http://127.0.0.1:(\d+) http://127.0.0.1:(\d+)\n"
        ).groups()
        yield [cleanup.enter_context(Client("127.0.0.1", int(port))) for port in ports]
    finally:
        assert engines.terminate() == 0, engines.output


def test_each_engine_has_its_own_cache_and_streams_every_token(clients):
    body = chat(prose(1, 5000), model="simulated", max_tokens=10, stream=True)
    for client in (clients[0], clients[0], clients[1]):
        client.send(request_bytes("POST", CHAT, body))
        reply = client.read_head()
        role, first = (json.loads(reply.next_event().removeprefix(b"data: ")) for _ in range(2))
        assert role["choices"][0]["delta"] == {"role": "assistant", "content": ""}
        assert reply.body.count(b"data: {") == 9 and reply.body.endswith(DONE)

    pages = [Metrics(client.request("GET", "/metrics").body.decode()) for client in clients]
    assert [page.value("vllm:prefix_cache_hits_total") for page in pages] == [1024, 0]
    assert [page.value("simulated_first_tokens_total") for page in pages] == [2, 1]
    assert pages[0].value("vllm:cache_config_info", num_gpu_blocks="16") == 1

    # One step of 12 ms and 1,252 tokens at 12,000 a second, a hundred times as fast.
    waited = first["simulated_wait_seconds"]
    assert waited == pytest.approx((0.012 + 1252 / 12000) / 100, abs=2e-6)


def test_a_streams_head_comes_before_its_prefill_as_vllms_does(tmp_path, cleanup):
    # At this speed the prefill would take several minutes.
    flags = ["--engines", 1, "--engine-speeds", 0.01]
    engines = Process([BINARY, "engines", *flags], tmp_path / "log")
    cleanup.callback(engines.terminate)
    port = int(engines.wait_for_output(r"^http://127.0.0.1:(\d+)\n")[1])

    with Client("127.0.0.1", port) as client:
        body = chat(prose(1, 200_000), model="simulated", stream=True)
        client.send(request_bytes("POST", CHAT, body))
        assert client.read_head().status == 200


def test_rendered_ids_share_what_the_prompts_share(clients):
    def ids(client, text):
        reply = client.post("/v1/completions/render", {"prompt": text})
        return json.loads(reply.body)[0]["token_ids"]

    one, other = (ids(clients[n], prose("same", 640) + prose(n, 640)) for n in range(2))
    assert len(one) == 20 and one[:10] == other[:10] and one[10:] != other[10:]
    assert json.loads(clients[0].post(f"{CHAT}/render", chat("x" * 640)).body)["token_ids"]
    assert clients[0].post(f"{CHAT}/render", b"{").status == 400


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["engines", "--trace", "x"], "--trace"),
        (["engines", "--port", 1], "none of the router's flags"),
        (["engines", "--engine-speeds", 0], "--engine-speeds cannot hold '0'"),
        (["engines", "--kv-tokens", 1], "less than one block"),
        (["simulate", "--stream-interval", 2], "--stream-interval"),
    ],
)
def test_flags_that_do_not_apply_are_refused(arguments, cause):
    result = run_kvroute(*arguments)
    assert result.returncode == 2 and cause in result.stderr, result.stderr


def test_the_live_replay_hits_what_the_simulator_does(tmp_path):
    """On one engine with room for everything, reuse does not depend on timing."""
    trace, plot = tmp_path / "a&b.jsonl", tmp_path / "plot.svg"
    rows = [
        {
            "timestamp": 1000 * turn,
            "input_length": 512 * turn + 100,
            "output_length": 20,
            "hash_ids": [*range(turn), 100 + turn],
        }
        for turn in range(1, 6)
    ]
    trace.write_text("".join(json.dumps(row) + "\n" for row in rows))

    flags = ["--routers=kvroute", "--engines=1", "--speed=1", f"--build={BINARY.parent}"]
    command = [sys.executable, REPOSITORY / "bench" / "replay.py", trace, *flags, f"--plot={plot}"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert result.returncode == 0, result.stderr

    expected = f"{512 * (1 + 2 + 3 + 4) / sum(row['input_length'] for row in rows):.1%}"
    assert result.stdout.count(f"| {expected} ") == 3, result.stdout
    assert "".join(ElementTree.parse(plot).getroot().itertext()).count(expected) == 3


def test_the_live_replay_can_spread_the_requests_of_a_tick():
    together = [Arrival(3 * (number // 10), 1, 1, [number]) for number in range(30)]
    apart = spread(together, 3)

    times = [arrival.time_s for arrival in apart]
    assert times == sorted(set(times))
    assert [arrival.block_ids[0] // 10 for arrival in apart] == [0] * 10 + [1] * 10 + [2] * 10
    assert spread(together, 3) == apart
