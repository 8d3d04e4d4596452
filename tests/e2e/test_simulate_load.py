"""The scheduler under too much load, in `kvroute simulate`. Time is virtual, so nothing flakes."""

import json
from itertools import count, islice

import pytest

from harness import run_kvroute

AT_ONCE = ["--max-hold", 0]
OBJECTIVES = ["--ttft-objective", "5s", "--tpot-objective", "100ms"]
AGENTS = ["--workload", "coding_agents", "--engines", 2, "--kv-tokens", 500_000]
MEASURED = ["--warmup", 200, "--duration", 700]
CHATS = ["--workload", "no_reuse", "--engines", 4]
FEW_SLOTS = ["--workload", "shared_prompts", "--engines", 2, "--max-running", 8]


def simulate(*flags, policy="least_delay"):
    result = run_kvroute("simulate", "--json", "--index-memory", "2M", "--policy", policy, *flags)
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)


def agents(number, *flags, **more):
    return simulate(*AGENTS, "--sessions", number, *MEASURED, *flags, **more)


def tenants(*specs, flags=(), policy="least_delay"):
    named = [word for spec in specs for word in ("--tenant", spec)]
    row = simulate(*CHATS, "--warmup", 30, "--duration", 130, *named, *flags, policy=policy)
    return {tenant["name"]: tenant for tenant in row["tenants"]}


def write_trace(folder, requests, output_tokens):
    """Each request is its time in seconds, and its blocks."""
    path = folder / "trace.jsonl"
    with path.open("w") as file:
        for secs, blocks in requests:
            lengths = {"input_length": 512 * len(blocks), "output_length": output_tokens}
            line = {"timestamp": round(1000 * secs), "hash_ids": list(blocks), **lengths}
            print(json.dumps(line), file=file)
    return path


def work(tenant):
    return tenant["prefill_tokens_per_s"] + 2 * tenant["output_tokens_per_s"]


@pytest.fixture(scope="module")
def crowded_at_once():
    return agents(40, *AT_ONCE)


def test_agents_that_outgrow_the_caches_take_turns(crowded_at_once):
    row = agents(40)
    assert row["requests_per_s"] > 2 * crowded_at_once["requests_per_s"]
    assert row["hit_rate"] > 0.8 > 0.5 > crowded_at_once["hit_rate"]
    assert row["refused"] == 0 == crowded_at_once["held_share"]


@pytest.mark.parametrize(
    "error",
    [
        ["--token-error", 0.75],
        ["--token-error", 1.25],
        ["--engine-cache-tokens", 375_000],
        ["--engine-cache-tokens", 625_000],
        ["--streamed", 0],
    ],
    ids=lambda flags: f"{flags[0]}={flags[1]}",
)
def test_the_gain_survives_wrong_estimates(crowded_at_once, error):
    assert agents(40, *error)["requests_per_s"] > 1.7 * crowded_at_once["requests_per_s"]


def test_the_gain_is_the_same_on_engines_twenty_times_as_fast(crowded_at_once):
    fast = ["--engine-speeds", 20, "--speed", 20, "--warmup", 10, "--duration", 35]
    assert agents(40, *fast)["requests_per_s"] > 2 * 20 * crowded_at_once["requests_per_s"]


def test_a_short_objective_shortens_the_queue_in_fast_engines():
    def within_objective(speed):
        times = ["--ttft-objective", 5 / speed, "--queue-timeout-secs", 60 / speed]
        flags = [*FEW_SLOTS, "--requests", 1500, "--speed", 4 * speed, "--engine-speeds", speed]
        return simulate(*flags, *times)["within_objective"]

    assert within_objective(20) > 0.4 * within_objective(1)


def test_a_tenant_is_shielded_from_a_flood_as_well_on_engines_twenty_times_as_fast():
    def within_objective(speed):
        times = ["--warmup", 30 / speed, "--duration", 130 / speed, "--score-ttft", 2 / speed]
        flags = [*FEW_SLOTS, "--engine-speeds", speed, "--queue-timeout-secs", 60 / speed]
        flags += ["--tenant", f"calm,speed={0.3 * speed}", "--tenant", f"flood,speed={4 * speed}"]
        return simulate(*flags, *times)["tenants"][0]["within_objective"]

    assert within_objective(20) > 0.93 * within_objective(1) > 0.8


def test_unstreamed_replies_of_one_token_do_not_pile_up_in_slow_engines(tmp_path):
    """The router's guess of the speed is four times too fast, and no stream corrects it."""
    requests = [(n / 10, range(4 * n, 4 * n + 4)) for n in range(1200)]
    flags = ["--trace", write_trace(tmp_path, requests, 1), "--streamed", 0, "--warmup", 30]
    row = simulate(*flags, "--engines", 2, "--engine-speeds", 0.25, "--ttft-objective", 5)
    assert row["ttft_p50_s"] < 15
    assert row["refused"] > 0
    assert row["requests_per_s"] > 2.5  # The engines can serve 2.9.


def test_no_hold_outlasts_the_limit():
    assert 10 < agents(40, "--max-hold", 20)["held_max_s"] <= 20 + 1e-6


def test_agents_that_fit_and_quiet_chats_are_not_held():
    assert agents(12)["held_share"] == 0
    assert simulate("--workload", "quiet_chats", "--requests", 600)["held_share"] == 0


def test_a_patient_burst_is_all_served_and_no_later():
    burst = ["--workload", "agent_loops", "--engines", 4, "--requests", 2000, "--speed", 4000]
    row = simulate(*burst)
    assert row["refused"] == 0
    assert row["requests_per_s"] > 0.97 * simulate(*burst, *AT_ONCE)["requests_per_s"]


def test_a_burst_does_not_wait_for_conversations_that_have_ended(tmp_path):
    ids = count()
    chats = [list(islice(ids, 32)) for _ in range(8)]
    turns = [(10 * turn + n, chat) for turn in range(40) for n, chat in enumerate(chats)]
    burst = [(400, list(islice(ids, 8))) for _ in range(500)]
    trace = write_trace(tmp_path, turns + burst, 200)

    flags = ["--trace", trace, "--engines", 2, "--kv-tokens", 500_000, "--warmup", 400]
    row = simulate(*flags)
    assert row["held_share"] > 0 == row["refused"]
    assert row["ttft_max_s"] < 1.03 * simulate(*flags, *AT_ONCE)["ttft_max_s"]


def test_with_an_objective_overload_costs_only_the_excess():
    calm = simulate(*CHATS, "--requests", 1500, *OBJECTIVES, "--speed", 1.2)
    flooded = simulate(*CHATS, "--requests", 3000, *OBJECTIVES, "--speed", 4)
    assert calm["refused"] == 0 < flooded["refused"]
    assert flooded["goodput_prompt_tokens_per_s"] > calm["goodput_prompt_tokens_per_s"]
    assert simulate(*CHATS, "--requests", 1500, "--speed", 4)["within_objective"] < 0.1


@pytest.mark.parametrize("streamed", [0, 1])
def test_when_clients_give_up_only_what_can_finish_is_started(streamed):
    flags = [*FEW_SLOTS, "--requests", 3000, "--speed", 4, "--streamed", streamed]
    possible = simulate(*flags)["requests_per_s"]
    assert simulate(*flags, "--patience", 8, *AT_ONCE)["requests_per_s"] < 0.2 * possible
    assert simulate(*flags, "--patience", 8)["requests_per_s"] > 0.65 * possible


def test_the_same_holds_for_streams_whose_prefills_are_planned(tmp_path):
    requests = [(n / 5, range(16 * n, 16 * n + 16)) for n in range(600)]
    flags = ["--trace", write_trace(tmp_path, requests, 100), "--engines", 2]
    possible = simulate(*flags)["requests_per_s"]
    assert simulate(*flags, "--patience", 8)["requests_per_s"] > 0.5 * possible


def test_agents_whose_turns_grow_until_all_time_out_are_served_again():
    possible = agents(60)["requests_per_s"]
    assert agents(60, "--patience", 30)["requests_per_s"] > 0.4 * possible


def test_a_few_impatient_clients_do_not_slow_the_patient_ones():
    flags = [*FEW_SLOTS, "--requests", 1500, "--speed", 4, "--patience", 8, "--impatient", 0.05]
    assert simulate(*flags)["requests_per_s"] > 0.95 * simulate(*flags, *AT_ONCE)["requests_per_s"]


def test_a_flood_leaves_a_tenant_within_its_share_alone():
    both = ["calm,speed=0.5", "flood,speed=6"]
    alone = tenants(both[0], flags=OBJECTIVES)["calm"]["within_objective"]
    assert tenants(*both, flags=OBJECTIVES)["calm"]["within_objective"] > 0.95 * alone
    ignored = tenants(*both, flags=[*OBJECTIVES, "--ignore-tenants"])
    assert ignored["calm"]["within_objective"] < 0.8 * alone


def test_a_tenants_burst_of_long_prompts_does_not_put_it_behind_a_flood(tmp_path):
    ids = count()
    requests = []
    for second in range(600):
        blocks = 40 if second % 40 < 10 else 4
        requests.append((second, list(islice(ids, blocks))))
    trace = write_trace(tmp_path, requests, 20)

    def calm_share(*flood):
        measured = ["--engines", 2, "--warmup", 80, "--duration", 300]
        row = simulate("--trace", trace, *measured, *OBJECTIVES, "--tenant", "calm", *flood)
        return row["tenants"][0]["within_objective"]

    assert calm_share("--tenant", "flood,speed=10") > 0.95 * calm_share()


@pytest.mark.parametrize("policy", ["least_delay", "roundrobin", "cache_aware", "consistent_hash"])
def test_saturating_tenants_get_work_by_weight_under_every_policy(policy):
    both = ["heavy,speed=3,weight=3", "light,speed=3"]
    shared = tenants(*both, policy=policy)
    assert work(shared["heavy"]) / work(shared["light"]) == pytest.approx(3, rel=0.1)
    ignored = tenants(*both, flags=["--ignore-tenants"], policy=policy)
    assert sum(map(work, shared.values())) > 0.95 * sum(map(work, ignored.values()))


def test_a_batch_job_takes_the_time_that_is_left_over():
    alone = tenants("chat", flags=OBJECTIVES)["chat"]
    left_over = work(tenants("job,batch")["job"]) - work(alone)
    both = tenants("chat", "job,batch", flags=OBJECTIVES)
    assert work(both["job"]) > 0.5 * left_over
    assert both["chat"]["within_objective"] > alone["within_objective"] - 0.02


def test_a_batch_job_never_streams():
    """The router cannot see a real job's first tokens, so it must not see a simulated job's."""
    assert tenants("job,batch") == tenants("job,batch", flags=["--streamed", 0])


def test_a_closed_loop_reports_its_conversations():
    row = agents(4)
    assert row["sessions"] == 4 and row["conversations"] > 0
    assert row["conversation_p50_s"] <= row["conversation_max_s"]
    assert 0 < row["goodput_requests_per_s"] <= row["requests_per_s"]


def test_the_baseline_that_is_given_session_ids_also_removes_the_cliff(crowded_at_once):
    row = agents(40, policy="session_gate")
    assert row["requests_per_s"] > 1.3 * crowded_at_once["requests_per_s"]


def test_a_conversation_of_the_upstream_trace_is_read(tmp_path):
    turns = [
        {"t": 0, "type": "s", "in": 1024, "out": 10, "hash_ids": list(range(16)), "think_time": 0},
        {"t": 9, "type": "s", "in": 2048, "out": 10, "hash_ids": list(range(32)), "think_time": 5},
    ]
    (tmp_path / "one.json").write_text(json.dumps({"id": "a", "block_size": 64, "requests": turns}))
    row = simulate("--trace", tmp_path)
    assert (row["requests"], row["hit_rate"]) == (2, pytest.approx(1 / 3))


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        ("weight=3", "begins with a name"),
        ("a,weight=0", "'weight=0' is none of"),
        ("a,wieght=3", "'wieght=3' is none of"),
        ("a,speed=fast", "'speed=fast' is none of"),
    ],
)
def test_a_bad_tenant_is_named(spec, complaint):
    result = run_kvroute("simulate", *CHATS, "--tenant", spec)
    assert result.returncode == 2 and complaint in result.stderr
