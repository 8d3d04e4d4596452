"""How a job's lines run, and that each has one result whatever happens to the router or fleet."""

import json
import random
import resource
import shutil
import signal
import sqlite3
from contextlib import closing
from itertools import groupby
from pathlib import Path

import pytest

from harness import (
    CHAT,
    MODEL,
    Router,
    assert_error,
    chat,
    hold,
    message,
    prose,
    run_kvroute,
    vllm_metrics,
    wait_until,
    worker_urls,
)
from harness.batches import Batches, line, lines, prompt_of, repeat_prompt
from harness.settings import static_settings
from harness.split import NIXL, P2P_NCCL, over, prefilled

pytest_plugins = ["harness.split"]

SAMPLE = Path(__file__).parents[1] / "samples" / "stored" / "batches-format-1"
LINES = "kvroute_batch_lines_total"


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "batches"


@pytest.fixture
def start(engine, start_router, folder):
    engine.script = repeat_prompt
    return lambda **options: Batches(
        start_router(
            worker_urls(engine), enable_batch_api=True, file_storage_path=folder, **options
        )
    )


def completed(job):
    return job["request_counts"]["completed"]


def wait_for_postponement(router):
    router.wait_until(lambda: router.metrics().value(LINES, outcome="postponed"), "a line to wait")


def test_lines_that_share_a_prefix_run_together(engine, start):
    rows = [
        line(
            f"{book}.{part}.{n}",
            chat(message("system", prose(book, 900)), prose(part, 500), f"{n}"),
        )
        for book in range(4)
        for part in range(10, 13)
        for n in range(3)
    ]
    random.Random(1).shuffle(rows)
    api = start(max_concurrent_requests=1)
    assert completed(api.wait_for_end(api.start(rows))) == len(rows)

    sent = [[each["content"] for each in each.json()["messages"]] for each in engine.exchanges]
    assert len(list(groupby(texts[0] for texts in sent))) == 4
    assert len(list(groupby(texts[:2] for texts in sent))) == 12


@pytest.mark.parametrize("name", ["least_delay", "cache_aware"])
def test_on_an_idle_fleet_a_long_prefix_is_prefilled_once(start_engines, start_router, name):
    engines = start_engines(2, script=hold)
    api = Batches(start_router(worker_urls(*engines), policy=name, enable_batch_api=True))
    book = message("system", prose(1, 200_000))
    api.start([line(f"{n}", chat(book, f"{n}")) for n in range(4)])
    wait_until(lambda: sum(len(each.exchanges) for each in engines) == 4, "the lines to be sent")
    assert sorted(len(each.exchanges) for each in engines) == [0, 4]


@pytest.mark.parametrize("name", ["least_delay", "roundrobin"])
def test_a_few_lines_wait_for_a_busy_engine_beyond_every_timeout(engine, start, name):
    engine.routes["/metrics"] = vllm_metrics(running=200, waiting=200)
    timeouts = {"request_timeout_secs": 1, "queue_timeout_secs": 0.1, "max_hold": 0.1}
    api = start(policy=name, engine_stats_interval=0.05, **timeouts)
    engine.wait_for_probes("/metrics", 3)
    job = api.start(lines(10))
    wait_until(lambda: api.read("/kvroute/status").json()["held"] == 4, "lines to be held")

    # A request that comes later goes first, and its timeout shows that the lines' has passed too.
    engine.script = hold
    assert api.router.post(CHAT, chat("urgent")).status == 504
    assert [prompt_of(each) for each in engine.exchanges] == ["urgent"]
    assert api.read("/kvroute/status").json()["held"] == 4
    assert not api.router.metrics().value(LINES, outcome="postponed")

    engine.script = repeat_prompt
    engine.routes["/metrics"] = vllm_metrics()
    api.assert_all_answered(job, 10)


@over(NIXL, P2P_NCCL)
@pytest.mark.parametrize("role", ["prefill", "decode"])
def test_in_a_split_fleet_lines_wait_while_either_role_is_busy(start_fleet, route, flow, role):
    fleet = start_fleet(flow)
    fleet.decode.script = repeat_prompt
    busy = getattr(fleet, role)
    busy.routes["/metrics"] = vllm_metrics(running=200, waiting=200)
    api = Batches(route(fleet, enable_batch_api=True, engine_stats_interval=0.05))
    busy.wait_for_probes("/metrics", 3)
    job = api.start(lines(10))
    wait_until(lambda: api.read("/kvroute/status").json()["held"] == 4, "lines to be held")

    assert api.router.post(CHAT, chat("urgent")).status == 200
    assert [prompt_of(each) for each in fleet.prefill.exchanges] == ["urgent"]

    busy.routes["/metrics"] = vllm_metrics()
    api.assert_all_answered(job, 10)


def test_a_line_that_has_been_prefilled_does_not_wait_again(start_fleet, route):
    fleet = start_fleet()
    fleet.prefill.script, fleet.decode.script = hold, repeat_prompt
    api = Batches(route(fleet, enable_batch_api=True, engine_stats_interval=0.05))
    job = api.start(lines(1))
    prefill = fleet.next_prefill()

    fleet.decode.routes["/metrics"] = vllm_metrics(running=200, waiting=200)
    fleet.decode.wait_for_probes("/metrics", 3)
    prefilled(prefill)
    api.assert_all_answered(job, 1)


def test_at_an_engines_limit_other_requests_go_before_lines(engine, start):
    api = start(max_engine_requests=1)
    engine.script = hold
    job = api.start(lines(10))
    first = engine.next_exchange()
    wait_until(lambda: api.read("/kvroute/status").json()["queued"] == 4, "lines to queue")
    client = api.router.begin(CHAT, chat("urgent"))
    wait_until(lambda: api.read("/kvroute/status").json()["queued"] == 5, "the request to queue")

    engine.script = repeat_prompt
    repeat_prompt(first)
    assert client.read_response().status == 200
    assert prompt_of(engine.exchanges[1]) == "urgent"
    api.assert_all_answered(job, 10)


def test_load_does_not_move_a_line_to_a_routes_fallback(start_engine, start_router):
    def refuse_once(exchange):
        exchange.reply({}, 429)
        large.script = repeat_prompt

    large = start_engine(models=["large"], script=refuse_once)
    small = start_engine(models=["small"])
    route = {"name": MODEL, "targets": [{"model": "large", "weight": 1}], "fallback": ["small"]}
    options = {"model_routes": json.dumps([route]), "disable_retries": True}
    api = Batches(
        start_router([], **static_settings(large, small), **options, enable_batch_api=True)
    )
    api.assert_all_answered(api.start(lines(1)), 1)
    assert [each.json()["model"] for each in large.exchanges] == ["large"] * 2
    assert small.exchanges == []


def test_a_lines_own_failure_is_its_result(engine, start):
    def script(exchange):
        prompt = prompt_of(exchange)
        tries = sum(prompt_of(each) == prompt for each in engine.exchanges)
        if prompt == "invalid":
            exchange.reply({"error": {"message": "too long"}}, 400)
        elif prompt == "poison":
            exchange.reply("Internal\nServer Error", 500)
        elif prompt == "throttled" and tries == 1:
            exchange.reply({}, 429)
        else:
            repeat_prompt(exchange)

    api = start(retry_max_backoff_ms=1)
    engine.script = script
    job = api.wait_for_end(api.start([line(name) for name in ("invalid", "poison", "throttled")]))
    outputs, errors = api.results(job)
    assert (job["status"], list(outputs)) == ("completed", ["throttled"])
    assert errors["invalid"]["response"]["body"] == {"error": {"message": "too long"}}
    assert errors["poison"]["response"]["status_code"] in (422, 500)
    assert sum(prompt_of(each) == "invalid" for each in engine.exchanges) == 1


def test_a_misspelt_model_fails_at_once(start_router, engine, naming):
    api = Batches(start_router(naming(engine), enable_batch_api=True))
    engine.script = lambda exchange: exchange.reply({"error": {"message": "no such model"}}, 404)
    _, errors = api.results(api.wait_for_end(api.start([line("a", chat("a", model="tpyo"))])))
    assert errors["a"]["response"]["status_code"] == 404


def test_a_job_outlasts_an_outage_of_the_whole_fleet(engine, start):
    # With no waits between tries, a failure that counted against a line would soon be its result.
    api = start(retry_max_backoff_ms=1, health_check_interval_secs=0.1)
    engine.script = lambda each: (repeat_prompt if len(engine.exchanges) < 20 else hold)(each)
    job = api.start(lines(200))
    wait_until(lambda: len(engine.exchanges) > 20, "lines to be in flight")
    engine.stop()
    wait_for_postponement(api.router)
    api.router.wait_for_engines()

    engine.script = repeat_prompt
    engine.start()
    api.assert_all_answered(job, 200)


@pytest.mark.parametrize("seed", range(2))
def test_each_line_has_one_result_however_often_the_router_is_killed(
    engine, start, folder, tmp_path, seed
):
    chance = random.Random(seed)
    count = 1200
    engine.script = repeat_prompt
    job = None
    for life in range(6):
        options = {"enable_batch_api": True, "file_storage_path": folder}
        router = Router(tmp_path / f"life-{life}.log", worker_urls(engine), **options)
        try:
            router.wait_until_listening()
            api = Batches(router)
            job = job or api.start(lines(count))

            # The first kill comes as the job is created, and the others in the midst of its lines.
            goal = len(engine.exchanges) + life * chance.randrange(120)
            while len(engine.exchanges) < goal and api.job(job)["status"] != "completed":
                pass
        finally:
            router.send_signal(signal.SIGKILL)
            router.wait_for_exit()

    # This is what a kill leaves if it comes between the writing of results and their commit.
    with closing(sqlite3.connect(folder / "batches.sqlite")) as database:
        [(output, done)] = database.execute("SELECT output_file, completed FROM jobs")
    with (folder / "files" / output).open("ab") as file:
        file.write(b'{"custom_id":"line-1"}\n{"custom_id":"li' * 20_000)
    orphan = folder / "files" / ("file-" + "0" * 30)
    orphan.write_text("the start of an upload")

    start(api_key="last").assert_all_answered(job, count)
    sent = sum(each.headers.get("authorization") == "Bearer last" for each in engine.exchanges)
    assert 0 < done == count - sent
    assert not orphan.exists()


def test_a_job_waits_out_a_full_disk(engine, start):
    api = start(log_level="info")
    engine.script = hold
    job = api.start(lines(300))
    first = engine.next_exchange()

    api.router.limit_file_size(1)
    engine.script = repeat_prompt
    for exchange in [first, *engine.exchanges[1:]]:
        exchange.link.close(by="engine")
    wait_until(lambda: api.read("/kvroute/status").json()["batches"]["paused"], "a pause")
    assert_error(api.try_upload(b"some more"), 507, "storage")
    assert completed(api.job(job)) == 0

    api.router.limit_file_size(resource.RLIM_INFINITY)
    api.assert_all_answered(job, 300)


def test_at_its_bound_the_storage_refuses_uploads_and_pauses_jobs(engine, start):
    api = start(file_storage_size="1M")
    assert_error(api.try_upload(b"x" * 1_100_000), 507, "--file-storage-size")
    ballast = api.upload(b"x" * 760_000)
    job = api.start(lines(800))
    api.router.wait_for_output("batch jobs are paused: the storage is full")
    assert api.call("DELETE", f"/v1/files/{ballast}").status == 200
    api.assert_all_answered(job, 800)


def test_a_job_whose_input_was_removed_fails_alone(engine, start, folder):
    api = start()
    engine.script = hold
    damaged, sound = api.start(lines(1)), api.start(lines(2))
    file = api.wait_for(sound, lambda job: job["in_progress_at"]) and api.job(damaged)
    api.router.stop()
    (folder / "files" / file["input_file_id"]).unlink()

    engine.script = repeat_prompt
    api = start()
    assert api.wait_for_end(damaged)["errors"]["data"][0]["code"] == "file_damaged"
    api.assert_all_answered(sound, 2)


def change_database(folder, script):
    with closing(sqlite3.connect(folder / "batches.sqlite")) as database:
        database.executescript(script)


def test_files_and_records_go_when_they_expire(start, folder):
    api = start()
    api.wait_for_end(api.start(lines(1)))
    kept = api.upload(b"x")
    api.router.stop()
    change_database(
        folder,
        f"UPDATE files SET expires_at = 1 WHERE id != '{kept}'; UPDATE jobs SET ended_at = 1",
    )

    api = start()
    wait_until(lambda: len(api.read("/v1/files").json()["data"]) == 1, "files to expire")
    assert [path.name for path in (folder / "files").iterdir()] == [kept]
    assert api.read("/v1/batches").json()["data"] == []


def test_a_folder_of_format_1_opens_and_its_job_goes_on(engine, start, folder):
    shutil.copytree(SAMPLE, folder)
    far = "4000000000"
    change_database(
        folder,
        f"UPDATE jobs SET expires_at = {far}; UPDATE files SET expires_at = {far} WHERE expires_at",
    )
    api = start()
    [job] = api.read("/v1/batches").json()["data"]
    assert job["metadata"] == {"made": "for the tests"}
    api.assert_all_answered(job["id"], 5)
    assert len(engine.exchanges) == 3


def test_a_folder_of_a_later_format_is_refused_untouched(engine, folder):
    shutil.copytree(SAMPLE, folder)
    change_database(folder, "PRAGMA user_version = 2; DELETE FROM files")
    flags = ["--host", "127.0.0.1", "--port", 0, "--file-storage-path", folder]
    result = run_kvroute(*worker_urls(engine), "--enable-batch-api", *flags)
    assert result.returncode != 0 and "format 2 from a newer kvroute" in result.stderr
    assert len(list((folder / "files").iterdir())) == 3


def test_lines_are_in_the_access_log(start, tmp_path):
    api = start(access_log=tmp_path / "access.log", access_log_format="json")
    outputs, _ = api.results(api.wait_for_end(api.start(lines(1))))
    api.router.stop()
    logged = [json.loads(row) for row in (tmp_path / "access.log").read_text().splitlines()]
    assert [row["request_id"] for row in logged if row["path"] == CHAT] == [
        outputs["line-0"]["response"]["request_id"]
    ]
