"""A job's lines are requests of its tenant, with the key that created the job."""

import pytest

from harness import assert_error, hold, reply_with, wait_until, worker_urls
from harness.batches import Batches, line, lines, prompt_of, repeat_prompt
from harness.tenants import all_metrics, ask, listing, used, wait_for_total

pytest_plugins = ["harness.tenants"]

LINES = "kvroute_batch_lines_total"


@pytest.fixture
def start(serve_tenants, engine):
    engine.script = repeat_prompt
    return lambda contents, **options: Batches(
        serve_tenants(contents, enable_batch_api=True, **options), "sk-ann"
    )


def assert_all_refused(api, job, count):
    outputs, errors = api.results(api.wait_for_end(job))
    assert outputs == {}
    assert [row["error"]["code"] for row in errors.values()] == ["invalid_api_key"] * count


def test_after_a_restart_lines_keep_their_tenants_cache_class_and_usage(engine, start):
    contents = listing(ann={"isolate_cache": True, "class": "interactive"}, bob={})
    api = start(contents)
    engine.script = hold
    job = api.start(lines(5))
    engine.next_exchange()
    api.router.stop()

    engine.script = repeat_prompt
    api = start(contents, api_key="engine-key")
    api.assert_all_answered(job, 5)
    assert [used(api.router, "ann", kind) for kind in ("prompt_tokens", "output_tokens")] == [
        15,
        10,
    ]
    assert Batches(api.router, "sk-bob").read("/v1/batches").json()["data"] == []

    assert ask(api.router, "ann").status == 200
    *_, of_job, direct = engine.exchanges
    assert of_job.json()["cache_salt"] == direct.json()["cache_salt"]
    assert of_job.headers.get("authorization") == "Bearer engine-key"
    assert [each.headers.get("x-vllm-priority") for each in (of_job, direct)] == ["1", "-1"]


def test_a_job_leaves_its_tenant_half_of_a_burst(engine, start, tenants_file):
    api = start(listing(ann={"requests_per_minute": 4}))
    job = api.start(lines(20))
    api.wait_for(job, lambda job: job["request_counts"]["completed"] >= 2)
    assert [ask(api.router, "ann").status for _ in range(2)] == [200, 200]

    tenants_file.reload(api.router, listing(ann={}))
    api.assert_all_answered(job, 20)
    assert not all_metrics(api.router).value(LINES, outcome="postponed")


def test_a_job_leaves_its_tenant_half_of_its_concurrent_requests(engine, start):
    api = start(listing(ann={"max_concurrent_requests": 4}))
    engine.script = lambda each: (repeat_prompt if prompt_of(each) == "hi" else hold)(each)
    job = api.start(lines(12))
    held = [engine.next_exchange() for _ in range(2)]
    assert ask(api.router, "ann").status == 200
    assert all_metrics(api.router).total("kvroute_tenant_requests_in_flight", tenant="ann") == 2

    engine.script = repeat_prompt
    for exchange in held:
        repeat_prompt(exchange)
    api.assert_all_answered(job, 12)


def test_a_later_job_takes_turns_with_one_that_has_run_alone(engine, start):
    api = start(listing(ann={}, bob={}), max_engine_requests=1)
    engine.script = hold
    api.start(lines(200))

    def serve(count):
        for _ in range(count):
            exchange = engine.next_exchange()
            repeat_prompt(exchange)
            yield prompt_of(exchange)

    list(serve(60))
    Batches(api.router, "sk-bob").start([line(f"bobs-{number}") for number in range(60)])
    wait_for_total(api.router, "kvroute_tenant_requests_in_flight", 4, tenant="bob")
    assert 5 <= sum(prompt.startswith("bob") for prompt in serve(20)) <= 15


@pytest.mark.parametrize("old_keys", [[], [{"key": "sk-ann", "expires": "2020-01-01"}]])
def test_a_job_ends_with_its_key(engine, start, old_keys):
    api = start(listing(ann={}))
    engine.script = hold
    job = api.start(lines(3))
    api.router.stop()

    router = start(listing(ann={"keys": ["sk-new", *old_keys]}), retry_max_backoff_ms=1).router
    assert_all_refused(Batches(router, "sk-new"), job, 3)


def test_a_job_goes_on_if_its_key_comes_back_soon(engine, start, tenants_file):
    api = start(listing(ann={}, bob={}), max_concurrent_requests=1)
    engine.script = hold
    job = api.start(lines(10))
    first = engine.next_exchange()
    tenants_file.reload(api.router, listing(bob={}))
    engine.script = repeat_prompt
    repeat_prompt(first)
    wait_until(
        lambda: all_metrics(api.router).value(LINES, outcome="postponed"),
        "a line to be refused",
    )

    tenants_file.reload(api.router, listing(ann={}, bob={}))
    api.assert_all_answered(job, 10)


def test_a_job_ends_with_its_plain_key(engine, start_router):
    def start(keys):
        options = {"client_api_keys": keys, "retry_max_backoff_ms": 1}
        return start_router(worker_urls(engine), enable_batch_api=True, **options)

    engine.script = hold
    router = start("sk-old,sk-kept")
    revoked, kept = (Batches(router, key).start(lines(2)) for key in ("sk-old", "sk-kept"))
    router.stop()

    engine.script = repeat_prompt
    api = Batches(start("sk-kept"), "sk-kept")
    assert_all_refused(api, revoked, 2)
    api.assert_all_answered(kept, 2)


@pytest.mark.parametrize("header", ["Authorization", "X-Api-Key"])
def test_a_validator_is_asked_about_a_jobs_key_again(engine, start_engine, start_router, header):
    def start():
        options = {"api_key_validation_urls": validator.url, "retry_max_backoff_ms": 1}
        api = Batches(start_router(worker_urls(engine), enable_batch_api=True, **options))
        api.headers = {header: "Bearer sk-ann" if header == "Authorization" else "sk-ann"}
        return api

    validator = start_engine(script=reply_with({}))
    engine.script = hold
    api = start()
    job = api.start(lines(2))
    api.router.stop()

    validator.script = reply_with({}, 401)
    router = start().router
    router.wait_for_output("has ended as completed: 0 of its 2")
    assert validator.exchanges[-1].headers.get("authorization") == "Bearer sk-ann"
    router.stop()

    validator.script = reply_with({})
    assert_all_refused(start(), job, 2)


def test_one_tenant_cannot_fill_the_storage(start):
    ann = start(listing(ann={}, bob={}), file_storage_size="1M")
    ann.upload(b"x" * 480_000)
    assert_error(ann.try_upload(b"x" * 200_000), 507, "left for others")
    bob = Batches(ann.router, "sk-bob")
    bob.upload(b"x" * 200_000)
    bob.assert_all_answered(bob.start(lines(3)), 3)


def test_one_tenants_results_pause_only_its_own_jobs(engine, start):
    ann = start(listing(ann={}, bob={}), file_storage_size="8M")
    ballast = ann.upload(b"x" * 3_500_000)
    long_reply = {"more": "x" * 4000, "usage": {"prompt_tokens": 3, "completion_tokens": 2}}
    engine.script = lambda exchange: exchange.reply(long_reply | {"said": prompt_of(exchange)})
    job = ann.start(lines(1100))
    ann.router.wait_for_output("batch jobs are paused: only those of the tenant 'ann'")

    bob = Batches(ann.router, "sk-bob")
    bob.assert_all_answered(bob.start(lines(3)), 3)
    assert ann.call("DELETE", f"/v1/files/{ballast}").status == 200
    assert ann.wait_for_end(job)["request_counts"]["completed"] == 1100
