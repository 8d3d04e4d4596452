"""`kvroute calibrate`, its profile, and `kvroute plan`."""

import json
import re

import pytest

from harness import Process, reply_with, run_kvroute, vllm_metrics, worker_urls
from harness.router import BINARY

SMALL = ["--workload", "agent_loops", "--requests", 600, "--engines", 4, "--index-memory", "1M"]


def rows_of(*arguments):
    result = run_kvroute(*arguments, "--json")
    assert (result.returncode, result.stderr) == (0, "")
    return [json.loads(line) for line in result.stdout.splitlines()]


def refusal_of(*arguments):
    result = run_kvroute(*arguments)
    assert result.returncode != 0 and result.stdout == ""
    return result.stderr


def test_a_profile_goes_from_one_engine_to_the_other_commands(tmp_path, cleanup):
    """Only a benchmark may judge times. tests/real checks them against a whole vLLM."""
    source, saved = tmp_path / "source.yaml", tmp_path / "saved.yaml"
    source.write_text("kv-tokens: 4096\nstep-time: 2ms\nprefill-rate: 4000\n")
    engine = Process([BINARY, "engines", "--engines", 1, "--profile", source], tmp_path / "log")
    cleanup.callback(engine.terminate)
    url = engine.wait_for_output(r"^(http://\S+)\n").group(1)

    result = run_kvroute("calibrate", url, "--output", saved)
    assert result.returncode == 0, result.stderr
    assert saved.read_text() == result.stdout
    assert len(re.findall(r"^prefill +768 tokens", result.stderr, re.MULTILINE)) == 3

    profile = dict(re.findall(r"^([\w-]+): (\S+)", result.stdout, re.MULTILINE))
    assert profile["kv-tokens"] == "4096"
    assert {"prefill-rate", "step-time", "context-time", "step-tokens"} < set(profile)
    flags = [f"--{name}={value}" for name, value in profile.items()]
    simulate = ["simulate", "--workload", "no_reuse", "--requests", 50, "--policy", "roundrobin"]
    assert rows_of(*simulate, "--profile", saved) == rows_of(*simulate, *flags)


def test_flags_override_a_profile_however_it_was_saved(tmp_path):
    path = tmp_path / "profile.yaml"
    path.write_bytes(b"\xef\xbb\xbfprefill-rate: 900 \r\nstep-time:\t20ms # slow\r\n")
    simulate = ["simulate", *SMALL, "--policy", "roundrobin", "--prefill-rate", 9000]
    assert rows_of(*simulate, "--profile", path) == rows_of(*simulate, "--step-time", "20ms")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is not a profile"),
        ("step-time: 1ms\nprefil-rate: 5", "line 2: 'prefil-rate' is not a flag"),
        ("prefill-rate: fast", "line 1: --prefill-rate"),
        ("prefill-rate: [1]", "prefill-rate needs one value"),
    ],
)
def test_a_bad_profile_is_refused(tmp_path, text, cause):
    (tmp_path / "profile").write_text(text)
    assert cause in refusal_of("plan", *SMALL, "--profile", tmp_path / "profile")


@pytest.mark.parametrize(
    ("route", "script", "cause"),
    [
        ("/metrics", vllm_metrics(running=2), "is not idle: it has 2 requests"),
        ("/v1/models", reply_with({}, status=401), "needs its key in VLLM_API_KEY"),
        ("/v1/models", reply_with({"data": []}), "lists no model"),
    ],
)
def test_an_engine_that_cannot_be_timed_is_sent_no_prompt(engine, route, script, cause):
    engine.routes[route] = script
    assert cause in refusal_of("calibrate", engine.url)
    assert engine.exchanges == []


def test_a_refusal_ends_calibration_and_keeps_the_old_profile(start_engine, tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", "secret")
    engine = start_engine(models=["a", "b"], script=reply_with({"error": "no ids"}, status=400))
    (old := tmp_path / "profile").write_text("old")
    assert "no ids" in refusal_of("calibrate", engine.url, "--model", "b", "--output", old)
    (exchange,) = engine.exchanges
    assert exchange.headers.get("authorization") == "Bearer secret"
    assert (json.loads(exchange.body)["model"], old.read_text()) == ("b", "old")


def test_a_router_is_not_taken_for_an_engine(start_router, engine):
    router = start_router(worker_urls(engine))
    assert "is a router" in refusal_of("calibrate", f"http://{router.host}:{router.port}")


def test_a_plan_gives_the_fewest_engines_that_simulate_finds_enough(tmp_path):
    trace = tmp_path / "trace.jsonl"
    with trace.open("w") as file:
        for number in range(400):
            ids = [100 * (number * 7 % 40) + block for block in range(16)]
            lengths = {"input_length": 8192, "output_length": 20}
            print(json.dumps({"timestamp": 100 * number, **lengths, "hash_ids": ids}), file=file)
    flags = ["--trace", trace, "--ttft-objective", "2s", "--index-memory", "1M"]

    def is_enough(policy, engines, tokens):
        more = ["--policy", policy, "--engines", engines, "--kv-tokens", tokens]
        (row,) = rows_of("simulate", *flags, *more)
        return row["within_objective"] >= 0.9 and row["refused"] == 0

    plans = rows_of("plan", *flags, "--kv-tokens", 60000, "--policy", "least_delay,random")
    for plan in plans:
        for size, tokens in (plan, 60000), (plan["with_double_cache"], 120000):
            assert is_enough(plan["policy"], size["engines"], tokens)
            assert not is_enough(plan["policy"], size["engines"] - 1, tokens)
    assert plans[0]["with_double_cache"]["engines"] < plans[0]["engines"] < plans[1]["engines"]


def test_a_plan_says_when_no_fleet_is_enough():
    flags = [*SMALL, "--requests", 20, "--policy", "roundrobin", "--tpot-objective", "1ms"]
    assert rows_of("plan", *flags)[0]["engines"] is None
    assert re.search(r"^roundrobin +none ", run_kvroute("plan", *flags).stdout, re.MULTILINE)


def test_a_flag_of_another_command_is_named_as_such():
    assert "--report is only for kvroute simulate" in refusal_of("plan", *SMALL, "--report=x")


@pytest.mark.parametrize(("timestamp", "warns"), [(1798765000, True), (1798765000000, False)])
def test_timestamps_that_look_like_seconds_get_a_warning(tmp_path, timestamp, warns):
    row = {"timestamp": timestamp, "input_length": 9, "output_length": 1, "hash_ids": [1]}
    (trace := tmp_path / "trace").write_text(json.dumps(row))
    result = run_kvroute("plan", "--trace", trace, "--policy", "random")
    assert (result.returncode, "look like seconds" in result.stderr) == (0, warns)
