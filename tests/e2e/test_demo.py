"""`kvroute demo`: the real router before simulated engines."""

import json
import re
import shlex
import socket
import subprocess
from contextlib import contextmanager

import pytest

from harness import CHAT, DONE, Client, Metrics, Router, run_kvroute, wait_until

DEMO_SECS = 60
HELLO = {"model": "simulated", "messages": [{"role": "user", "content": "Hello"}]}


@contextmanager
def serving_demo(log_path, *flags):
    router = Router(log_path, ["demo", "--no-agents", *flags], log_level="info")
    try:
        serving = router.wait_for_output(r"(?s)Still serving on \S+:(\d+) .*/metrics", DEMO_SECS)
        router.port = int(serving[1])
        yield router
    finally:
        router.stop()


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """A demo that has printed its table. Its log names the router's and the engines' ports."""
    with serving_demo(tmp_path_factory.mktemp("demo") / "log", "--no-traffic") as router:
        yield router


def engine_ports(demo):
    return [int(port) for port in re.findall(r"engine \S+:(\d+) is healthy", demo.output)[-4:]]


def engine_total(demo, name):
    total = 0
    for port in engine_ports(demo):
        with Client("127.0.0.1", port) as client:
            total += Metrics(client.request("GET", "/metrics").body.decode()).value(name)
    return total


def hit_rates(output):
    rows = re.findall(r"^\s*(least_delay|roundrobin)\s+(\d+)%", output, re.MULTILINE)
    return {policy: int(rate) for policy, rate in rows}


def test_the_comparisons_show_what_holding_and_placement_gain():
    result = run_kvroute("demo", "--once", "--host", "127.0.0.1", "--port", 0, timeout=DEMO_SECS)
    assert result.returncode == 0, result.stderr
    assert result.stderr == ""
    assert "simulated" in result.stdout
    rates = hit_rates(result.stdout)
    assert 0 <= rates["roundrobin"] < rates["least_delay"] <= 100

    rows = re.findall(r"(sends at once|waits for cache room)\s+\d+\s+(\d+)%", result.stdout)
    fitting, overflowing, held = (int(rate) for _, rate in rows)
    assert min(fitting, held) > overflowing + 25, result.stdout


def test_the_printed_curl_line_works(demo):
    command = shlex.split(re.search(r"curl .*/v1/chat/completions .*", demo.output)[0])
    printed = subprocess.check_output([*command, "--silent", "--noproxy", "*"], timeout=DEMO_SECS)
    (choice,) = json.loads(printed)["choices"]
    assert choice["message"]["content"].startswith("Simulated")
    assert choice["finish_reason"] == "stop"


def test_the_metrics_are_those_of_the_last_round_alone(demo):
    metrics = demo.metrics()
    assert metrics.value("vllm:routing_decisions_total", algorithm="least_delay") >= 80
    assert 'algorithm="roundrobin"' not in metrics.text
    assert metrics.value("kvroute_config_last_reload_successful") == 1
    assert [model["id"] for model in demo.get("/v1/models").json()["data"]] == ["simulated"]


@pytest.mark.parametrize("prompt", ["word" * 1100, list(range(1100))], ids=["text", "ids"])
def test_a_repeated_prompt_finds_its_whole_blocks_cached(demo, prompt):
    hits = engine_total(demo, "vllm:prefix_cache_hits_total")
    body = {"model": "simulated", "prompt": prompt, "max_tokens": 2}
    for cached in (0, 1024):
        reply = demo.post("/v1/completions", body).json()
        assert reply["choices"][0]["text"] == "Simulated reply:"
        assert reply["usage"] == {
            "prompt_tokens": 1100,
            "completion_tokens": 2,
            "total_tokens": 1102,
            "prompt_tokens_details": {"cached_tokens": cached},
        }
    assert engine_total(demo, "vllm:prefix_cache_hits_total") == hits + 1024


@pytest.mark.parametrize("usage", [False, True])
def test_a_stream_has_an_event_for_each_token_and_usage_if_asked(demo, usage):
    options = {"stream": True, "max_tokens": 3, "stream_options": {"include_usage": usage}}
    body = demo.post(CHAT, HELLO | options).body
    assert body.endswith(DONE)
    role, *events = [json.loads(data) for data in re.findall(rb"data: (\{.*)", body)]
    assert role["choices"][0]["delta"]["role"] == "assistant"
    assert [event["choices"][0]["finish_reason"] for event in events[:3]] == [None, None, "length"]
    assert ["usage" in event for event in events] == [False] * 3 + [True] * usage


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_cancels_its_job(demo, stream):
    with demo.begin(CHAT, HELLO | {"stream": stream, "max_tokens": 100_000}):
        wait_until(lambda: engine_total(demo, "vllm:num_requests_running") == 1, "its start")
    wait_until(lambda: engine_total(demo, "vllm:num_requests_running") == 0, "its end")
    assert engine_total(demo, "vllm:kv_cache_usage_perc") == 0


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"max_tokens": 2_000_000}, "never fit"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"messages": []}, "messages"),
    ],
)
def test_an_engine_says_why_it_refuses(demo, change, cause):
    response = demo.post(CHAT, HELLO | change)
    assert response.status == 400
    assert cause in response.json()["error"]["message"]


def test_one_engine_pulls_what_another_has_prefilled(demo):
    first, second = engine_ports(demo)[:2]
    body = {"model": "simulated", "prompt": list(range(5000, 6100)), "max_tokens": 1}
    with Client("127.0.0.1", first) as prefill, Client("127.0.0.1", second) as decode:
        asking = {"kv_transfer_params": {"do_remote_decode": True}}
        prefilled = prefill.post("/v1/completions", body | asking).json()
        pulling = {"kv_transfer_params": prefilled["kv_transfer_params"]}
        decoded = decode.post("/v1/completions", body | pulling).json()
    assert prefilled["usage"]["prompt_tokens_details"] == {"cached_tokens": 0}
    assert decoded["usage"]["prompt_tokens_details"] == {"cached_tokens": 1100}
    assert "kv_transfer_params" not in decoded


def test_the_printed_way_to_kill_an_engine_leaves_the_stream_whole(demo):
    path, body = re.search(r"curl -iN http://[^/]+(\S+) -d '(.*)'", demo.output).groups()
    body = json.loads(body) | {"max_tokens": 200}
    uncut = demo.post(path, body | {"stream": False}).json()["choices"][0]["text"]

    response = demo.begin(path, body).read_head()
    first = response.next_event()
    kill = re.search(r"curl -X POST ENGINE\S+", demo.output)[0]
    command = shlex.split(kill.replace("ENGINE", response.headers.get("x-kvroute-engine")))
    subprocess.run([*command, "--silent", "--fail", "--noproxy", "*"], check=True)

    events = [json.loads(data) for data in re.findall(rb"data: (\{.*)", first + response.body)]
    assert "".join(event["choices"][0]["text"] for event in events) == uncut
    assert demo.metrics().value("kvroute_streams_moved_total", cause="broken") == 1


def test_a_split_fleet_is_compared_and_served_alike_with_light_traffic(tmp_path):
    with serving_demo(tmp_path / "log", "--split") as demo:
        rates = hit_rates(demo.output)
        assert 0 < rates["roundrobin"] < rates["least_delay"] < 95
        for leg in ("prefill", "decode"):
            assert demo.metrics().value("vllm:routing_decisions_total", reason=leg) >= 80
        assert f"Watch it at http://127.0.0.1:{demo.port}/kvroute/" in demo.output
        wait_until(lambda: demo.get("/kvroute/status").json()["successes"] > 80, "more traffic")

        body = {"model": "simulated", "prompt": "word" * 1100, "max_tokens": 2}
        for cached in (0, 1024):
            reply = demo.post("/v1/completions", body).json()
            assert reply["choices"][0]["text"] == "Simulated reply:"
            assert reply["usage"]["prompt_tokens_details"] == {"cached_tokens": cached}


def test_a_signal_in_the_middle_of_a_round_ends_it_cleanly(tmp_path):
    router = Router(tmp_path / "log", ["demo"], log_level="info")
    try:
        router.wait_until_listening()
        wait_until(lambda: engine_total(router, "vllm:num_requests_running") > 1, "some load")
    finally:
        router.stop()


def test_a_failed_request_fails_the_demo():
    result = run_kvroute("demo", "--port", 0, "--max-payload-size", 100)
    assert result.returncode == 1
    assert "a request of the demo failed" in result.stderr


def test_a_port_that_was_asked_for_is_not_swapped_for_another():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = run_kvroute("demo", "--port", taken.getsockname()[1])
    assert result.returncode == 1
    assert "cannot listen" in result.stderr


@pytest.mark.parametrize(
    "flag",
    [
        "--policy=roundrobin",
        "--worker-urls=http://127.0.0.1:1",
        "--decode=http://127.0.0.1:1",
        "--prefill-policy=roundrobin",
        "--kv-connector=mooncake",
        "--vllm-pd-disaggregation",
    ],
)
def test_it_takes_no_engines_or_policy(flag):
    result = run_kvroute("demo", flag)
    assert result.returncode == 2
    assert "its own engines" in result.stderr


def test_a_mistyped_flag_of_its_own_gets_a_suggestion():
    result = run_kvroute("demo", "--onc")
    assert result.returncode == 2
    assert "did you mean --once?" in result.stderr
