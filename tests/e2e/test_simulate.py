"""`kvroute simulate`: the router's placement before simulated engines, on a virtual clock."""

import gzip
import json
import os
import pty
import re
import subprocess

import pytest

from harness import run_kvroute
from harness.router import BINARY

SMALL = ["--engines", 4, "--requests", 400, "--index-memory", "1M"]
OBJECTIVES = ["--ttft-objective", "5s", "--tpot-objective", "100ms"]


def request(timestamp=0, input_length=1024, output_length=11, hash_ids=(1, 2), **more):
    lengths = {"input_length": input_length, "output_length": output_length}
    return json.dumps({"timestamp": timestamp, **lengths, "hash_ids": hash_ids, **more})


def simulate(*flags, policy="least_delay"):
    result = run_kvroute("simulate", "--json", "--policy", policy, *flags)
    assert (result.returncode, result.stderr) == (0, "")
    rows = [json.loads(line) for line in result.stdout.splitlines()]
    assert [row["policy"] for row in rows] == policy.split(",")
    return rows if "," in policy else rows[0]


@pytest.fixture
def trace(tmp_path):
    def write(*lines, name="trace.jsonl"):
        (tmp_path / name).write_bytes("\n".join(lines).encode())
        return ["--trace", tmp_path / name]

    return write


def test_figures_follow_from_the_engine_model(trace):
    model = ["--prefill-rate", 1024, "--step-time", "10ms", "--context-time", 0, "--engines", 2]
    flags = trace(request(), request(10_000, 1536, hash_ids=[1, 2, 3])) + model
    ours, in_turn = simulate(*flags, "--score-ttft", 1.2, policy="least_delay,roundrobin")

    assert ours["hit_rate"] == ours["endless_hit_rate"] == pytest.approx(1024 / 2560)
    assert (ours["ttft_p50_s"], ours["ttft_max_s"]) == pytest.approx((0.51, 1.01))
    assert ours["tpot_mean_s"] == pytest.approx(0.01)
    assert (ours["within_objective"], ours["load_skew"]) == (1, 2)
    assert (in_turn["hit_rate"], in_turn["within_objective"]) == (0, 0.5)
    assert in_turn["ttft_mean_s"] == pytest.approx(1.26)


def test_the_pooled_ceiling_is_bounded_by_the_caches_together(trace):
    prompts = [request(1000 * n, hash_ids=[n % 4, 9]) for n in range(8)]
    tight = simulate(*trace(*prompts), "--engines", 2, "--kv-tokens", 1536)
    ample = simulate(*trace(*prompts), "--engines", 2, "--kv-tokens", 2048)
    assert tight["pooled_hit_rate"] == 0
    assert ample["pooled_hit_rate"] == tight["endless_hit_rate"] == pytest.approx(0.5, abs=0.001)


def test_a_request_that_can_never_fit_is_a_miss(trace):
    flags = trace(request(), request(1, output_length=9000))
    row = simulate(*flags, "--kv-tokens", 4096)
    assert (row["refused"], row["within_objective"]) == (1, 0.5)


def test_the_ceilings_leave_out_requests_that_can_never_fit(trace):
    huge = request(9000, 5120, hash_ids=list(range(10, 20)))
    row = simulate(*trace(request(), request(5000), huge), "--kv-tokens", 4096)
    assert row["refused"] == 1
    assert row["pooled_hit_rate"] == row["endless_hit_rate"] == pytest.approx(0.5, abs=0.001)


def test_a_trace_as_people_save_it_gives_the_same_result(trace):
    big = 2**64  # These two ids are one number to a double.
    clean = [request(0), request(500, hash_ids=[1, 3]), request(900, 1100, hash_ids=[1, 2, 4])]
    saved = [
        "\ufeff" + request(1.7e12 + 900, 1100.0, hash_ids=[-1, big], model="m") + "\r",
        "\r",
        "  " + request(1.7e12, hash_ids=[-1, big]) + " \r",
        request(1.7e12 + 500, hash_ids=[-1, big + 1]) + "\r\n\n",
    ]
    assert simulate(*trace(*saved)) == simulate(*trace(*clean))


@pytest.mark.parametrize("ending", ["\r", "\r\n"])
def test_any_line_ending_is_read_and_counted(trace, ending):
    lines = ["\ufeff", request(0), "", request(500)]
    assert simulate(*trace(ending.join(lines) + ending)) == simulate(*trace(*lines))
    result = run_kvroute("simulate", *trace(ending.join([*lines, "{}"])))
    assert "line 5: it has no 'timestamp'" in result.stderr


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (request()[:-9], "one JSON object: it ends before"),
        ("[", "it begins a list; jq -c '.[]'"),
        ("{", "it goes on over several lines"),
        ("# yesterday", "one JSON object: it begins with '#'"),
        (request(timestamp="7"), "'timestamp' must be a number, without quotes"),
        ('{"timestamp": 0}', "no 'input_length'"),
        (request(timestamp=float("nan")), "'timestamp' must be a number"),
        (request(output_length=-1), "'output_length' must be a number from 0"),
        (request(input_length=1024.5), "'input_length' must be a whole number"),
        (request(hash_ids="1 2"), "'hash_ids' must be a list"),
        (request(hash_ids=[1, None]), "'hash_ids' must hold only numbers"),
        (request(hash_ids=list(range(64))), "2 blocks of 512 (--block-tokens)"),
    ],
)
def test_a_bad_line_is_named_by_its_number(trace, line, cause):
    result = run_kvroute("simulate", *trace(request(), "", line, request()))
    assert (result.returncode, result.stdout) == (1, "")
    assert "trace.jsonl, line 3: " in result.stderr
    assert cause in result.stderr


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("", "give either --trace FILE, or --workload"),
        ("--trace /nonexistent", "cannot read /nonexistent: No such file"),
        ("--trace a --trace b", "--trace is repeated"),
        ("--workload no_reuse --workload hot_prefix", "--workload is repeated"),
        ("--workload no_reuse --engine-speeds 1 --engine-speeds 2", "--engine-speeds is repeated"),
        ("--trace /dev/null", "holds no requests"),
        ("--workload no_reuse --policy product,best", "unknown policy 'best'"),
        ("--workload no_reuse --config router.yaml", "reads no settings file"),
        ("--workload no_reuse --engines 0", "--engines cannot be '0'"),
        ("--workload no_reuse --engine-speeds 1,fast", "cannot hold 'fast'"),
        ("--workload no_reuse --speed 2 --find-capacity", "leave out --speed"),
        ("--workload no_reuse --find-capcity", "did you mean --find-capacity?"),
        ("--workload no_reuse --find", "did you mean --find-capacity?"),
        ("--work no_reuse", "did you mean --workload?"),
    ],
)
def test_bad_flags_are_refused(flags, cause):
    result = run_kvroute("simulate", *flags.split())
    assert result.returncode != 0
    assert cause in result.stderr


def test_a_routers_other_flags_are_named_and_change_nothing(trace):
    flags = [*trace(request(), request(500)), "--json", "--policy", "cache_aware"]
    flags += ["--cache-threshold", 0.5]
    others = ["--service-discovery", "static", "--static-backends", "http://127.0.0.1:1"]
    result = run_kvroute("simulate", *flags, *others, "--vllm-pd-disaggregation")
    assert (result.returncode, result.stdout) == (0, run_kvroute("simulate", *flags).stdout)
    assert set(result.stderr.splitlines()) == {
        f"kvroute: --{flag} has no effect on a simulation"
        for flag in ("service-discovery", "static-backends", "vllm-pd-disaggregation")
    }


def test_a_compressed_trace_is_recognised(tmp_path):
    (tmp_path / "trace.gz").write_bytes(gzip.compress(request().encode(), mtime=0))
    result = run_kvroute("simulate", "--trace", tmp_path / "trace.gz")
    assert result.returncode == 1
    assert "it is compressed; give --trace <(zcat FILE)" in result.stderr


def test_the_seed_alone_decides_the_result():
    flags = ["--workload", "agent_loops", *SMALL]
    first, again = simulate(*flags, policy="random,random")
    assert first == again == simulate(*flags, policy="random")
    assert first != simulate(*flags, "--seed", 2, policy="random")


def test_capacity_is_a_speed_that_just_meets_the_objective():
    flags = ["--workload", "no_reuse", "--engines", 2, "--requests", 200, "--index-memory", "1M"]
    found = simulate(*flags, "--find-capacity")
    assert found["capacity"] == "found"
    assert found["within_objective"] >= 0.9
    assert simulate(*flags, "--speed", found["speed"] * 1.2)["within_objective"] < 0.9


@pytest.mark.parametrize(("ttft", "verdict"), [("1ms", ("none", 0)), (9, ("unreached", 4096))])
def test_a_search_that_finds_no_limit_says_so(trace, ttft, verdict):
    row = simulate(*trace(request()), "--find-capacity", "--score-ttft", ttft)
    assert (row["capacity"], row["speed"]) == verdict


def test_policies_that_know_the_cache_hit_more_with_a_feed_or_without():
    flags = ["--workload", "agent_loops", *SMALL, "--speed", 0.5]
    blind, *aware = simulate(*flags, policy="roundrobin,least_delay,loadaware,weighted_scores")
    for row in [*aware, simulate(*flags, "--feed"), simulate(*flags, "--streamed", 0)]:
        assert blind["hit_rate"] + 0.1 < row["hit_rate"] <= row["endless_hit_rate"]


def test_a_slow_engine_is_found_out_by_its_timings():
    flags = ["--workload", "no_reuse", *SMALL, "--speed", 0.2, "--engine-speeds", "1,0.25"]
    ours, unaware = simulate(*flags, policy="least_delay,product")
    assert ours["ttft_mean_s"] < 0.7 * unaware["ttft_mean_s"]


def test_an_objective_that_is_only_scored_changes_no_placement():
    flags = ["--workload", "no_reuse", *SMALL, "--speed", 1.6]
    usual, strict = simulate(*flags), simulate(*flags, "--score-ttft", 1)
    assert strict["ttft_mean_s"] == usual["ttft_mean_s"]
    assert strict["within_objective"] < usual["within_objective"]
    assert strict["held_share"] == usual["held_share"]


@pytest.mark.parametrize("faster", [1, 20])
def test_a_stated_objective_is_met_more_often_on_any_time_scale(faster):
    flags = ["--workload", "no_reuse", *SMALL, "--speed", 1.7 * faster, "--engine-speeds", faster]
    ttft, tpot = 5 / faster, 0.1 / faster
    untold = simulate(*flags, "--score-ttft", ttft, "--score-tpot", tpot)
    told = simulate(*flags, "--ttft-objective", ttft, "--tpot-objective", tpot)
    assert told["within_objective"] > untold["within_objective"] + 0.02
    assert told["held_share"] > 0


def test_nothing_starves_under_overload():
    row = simulate("--workload", "no_reuse", *SMALL, "--speed", 4, *OBJECTIVES)
    assert row["within_objective"] < 0.9

    # A request waits for room until the queue's timeout, and then for at most two objectives more.
    assert 0 < row["held_max_s"] <= 60 + 2 * 5


def test_the_table_says_what_was_scored_and_what_was_told(trace):
    output = run_kvroute("simulate", *trace(request()), *OBJECTIVES, "--score-ttft", 2).stdout
    assert "Scored: 90% of requests must get a first token within 2 s, and 100 ms" in output
    assert "Told to least_delay: a first token within 5 s, 100 ms" in output
    for name in ("least_delay", "cache_aware", "product", "one pooled cache", "an endless cache"):
        assert re.search(rf"^{name} .*0\.0%", output, re.MULTILINE)


def test_progress_shows_on_a_terminal(trace):
    reader, terminal = pty.openpty()
    command = [BINARY, "simulate", *trace(request()), "--policy=random"]
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=terminal, check=True)
    assert b"Replaying under random on 8 engines at speed 1" in os.read(reader, 4096)
    os.close(reader)
    os.close(terminal)


def test_the_report_is_one_page_with_a_curve_for_each_policy(trace, tmp_path):
    flags = trace(request(), request(100), name="<img src=x>.jsonl")
    simulate(*flags, "--report", tmp_path / "page.html", policy="least_delay,product")
    page = (tmp_path / "page.html").read_text()
    assert page.count("<title>least_delay") == page.count("<title>product") == page.count("<h2>")
    assert "simulated engines" in page
    assert not re.search(r"<img|<script|<link|https?:|nan|inf\b", page)


def test_times_far_below_the_objective_still_fill_their_charts(trace, tmp_path):
    simulate(*trace(request()), "--report", tmp_path / "page.html")
    heights = re.findall(r'points="[\d.]+,([\d.]+)', (tmp_path / "page.html").read_text())
    assert [float(y) < 100 for y in heights[1:5]] == [True] * 4


def test_a_report_that_cannot_be_saved_loses_no_figures(trace, tmp_path):
    result = run_kvroute("simulate", *trace(request()), "--policy=random", "--report", tmp_path)
    assert result.returncode == 1
    assert f"cannot write {tmp_path}" in result.stderr
    assert "random" in result.stdout


def test_a_report_never_overwrites_the_trace(trace, tmp_path):
    (tmp_path / "link").symlink_to("trace.jsonl")
    result = run_kvroute("simulate", *trace(request()), "--report", tmp_path / "link")
    assert result.returncode != 0
    assert "would overwrite the trace" in result.stderr
    assert (tmp_path / "trace.jsonl").read_text() == request()


def test_too_small_a_guess_at_the_cache_keeps_most_hits():
    flags = ["--workload", "mixed_speed", "--engines", 4, "--requests", 1500]
    known = simulate(*flags, "--kv-tokens", 500_000)
    guessed = simulate(*flags, "--kv-tokens", 500_000, "--engine-cache-tokens", 125_000)
    assert guessed["hit_rate"] > 0.9 * known["hit_rate"] > 0.4
