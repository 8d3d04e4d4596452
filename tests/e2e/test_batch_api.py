"""The Files and Batches APIs: what a client may ask, and what it is told."""

import json
import random
import stat

import openai
import pytest

from harness import (
    CHAT,
    MODEL,
    Part,
    assert_error,
    chat,
    encode,
    hold,
    multipart,
    request_bytes,
    run_kvroute,
    wait_until,
    worker_urls,
)
from harness.batches import Batches, jsonl, line, lines, repeat_prompt
from harness.official import openai_client

MIB = 1 << 20


@pytest.fixture
def folder(tmp_path):
    return tmp_path / ".local/state/kvroute/batches"


@pytest.fixture
def start(engine, start_router):
    engine.script = repeat_prompt
    return lambda **options: start_router(worker_urls(engine), enable_batch_api=True, **options)


@pytest.fixture
def api(start):
    return Batches(start())


@pytest.mark.parametrize(
    ("endpoint", "body", "usage"),
    [
        (
            CHAT,
            chat("hello"),
            {
                "prompt_tokens": 7,
                "prompt_tokens_details": {"cached_tokens": 4},
                "completion_tokens": 3,
                "completion_tokens_details": {"reasoning_tokens": 1},
            },
        ),
        (
            "/v1/responses",
            {"model": MODEL, "input": "hello"},
            {
                "input_tokens": 7,
                "input_tokens_details": {"cached_tokens": 4},
                "output_tokens": 3,
                "output_tokens_details": {"reasoning_tokens": 1},
            },
        ),
    ],
)
def test_the_official_client_runs_a_job(engine, api, endpoint, body, usage):
    reply = {"id": "r", "text": "héllo\n", "usage": usage}
    engine.script = lambda exchange: exchange.reply(json.dumps(reply, indent=2))
    client = openai_client(api.router)
    content = jsonl([line("a", body, endpoint), line('b"é\n', body, endpoint)])
    file = client.files.create(file=("in é.jsonl", content), purpose="batch")
    assert (file.bytes, file.filename, file.purpose) == (len(content), "in é.jsonl", "batch")
    assert client.files.retrieve(file.id) == file
    assert client.files.content(file.id).content == content

    job = client.batches.create(
        input_file_id=file.id,
        endpoint=endpoint,
        completion_window="24h",
        metadata={"note": '<"é">'},
        output_expires_after={"anchor": "created_at", "seconds": 7200},
    )
    assert (job.status, job.expires_at - job.created_at) == ("validating", 86400)
    wait_until(lambda: client.batches.retrieve(job.id).status == "completed", "the job's end")
    job = openai.types.Batch.model_validate(client.batches.retrieve(job.id).to_dict())
    assert (job.model, job.metadata, job.error_file_id) == (MODEL, {"note": '<"é">'}, None)
    assert job.request_counts.to_dict() == {"total": 2, "completed": 2, "failed": 0}
    assert job.usage.to_dict() == {
        "input_tokens": 14,
        "input_tokens_details": {"cached_tokens": 8},
        "output_tokens": 6,
        "output_tokens_details": {"reasoning_tokens": 2},
        "total_tokens": 20,
    }

    output = openai.types.FileObject.model_validate(
        client.files.retrieve(job.output_file_id).to_dict()
    )
    assert output.purpose == "batch_output"
    assert output.expires_at - job.completed_at in (7199, 7200)
    rows = [json.loads(row) for row in client.files.content(output.id).content.splitlines()]
    assert {row["custom_id"]: row["response"]["body"] for row in rows} == {
        "a": reply,
        'b"é\n': reply,
    }
    assert [(each.path, each.json()) for each in engine.exchanges] == [(endpoint, body)] * 2
    assert engine.exchanges[0].headers.get("authorization") == "Bearer client-key"


@pytest.mark.parametrize("kind", [("completions", "prompt"), ("embeddings", "input")])
def test_completions_and_embeddings_run_too(engine, api, kind):
    endpoint, body = f"/v1/{kind[0]}", {"model": MODEL, kind[1]: ["one", "two"]}
    engine.script = lambda exchange: exchange.reply({"usage": {"prompt_tokens": 7}})
    job = api.wait_for_end(api.start([line("a", body, endpoint)], endpoint=endpoint))
    assert (list(api.results(job)[0]), job["usage"]["total_tokens"]) == (["a"], 7)
    assert [(each.path, each.json()) for each in engine.exchanges] == [(endpoint, body)]


def test_lists_have_pages_that_survive_deletions(api):
    client = openai_client(api.router)
    files = [client.files.create(file=jsonl(lines(1)), purpose="batch").id for _ in range(5)]
    assert [file.id for file in client.files.list(limit=2, order="asc")] == files
    assert list(client.files.list(purpose="batch_output")) == []

    terms = {"input_file_id": files[0], "endpoint": CHAT, "completion_window": "24h"}
    jobs = [client.batches.create(**terms).id for _ in range(3)]
    assert [job.id for job in client.batches.list(limit=2)] == jobs[::-1]
    wait_until(lambda: all(job.completed_at for job in client.batches.list()), "the jobs' ends")

    deleted = [
        client.files.delete(file.id).id for file in client.files.list(limit=2, purpose="batch")
    ]
    assert deleted == files[::-1]
    with pytest.raises(openai.NotFoundError):
        client.files.content(files[0])


def test_a_large_file_passes_both_ways_without_being_held(start):
    api = Batches(start(max_payload_size="1M", max_buffered_bytes="2M"))
    content = random.Random(1).randbytes(MIB).replace(b"\0", b"\r\n--form-boundary-7d1!") * 8
    file = api.upload(content)
    with api.router.connect() as client:
        head = client.request("HEAD", f"/v1/files/{file}/content")
        assert head.headers.get("content-length") == str(len(content))
        assert client.request("GET", f"/v1/files/{file}/content").body == content
    api.router.wait_until_idle()


@pytest.mark.parametrize("ending", ["leaves", "breaks its framing"])
def test_an_unfinished_upload_leaves_nothing(api, folder, ending):
    body, headers = multipart(Part("file", b"x" * MIB, "in.jsonl"))
    client = api.router.connect()
    client.send(request_bytes("POST", "/v1/files", b"", headers | {"Transfer-Encoding": "chunked"}))
    client.send(b"%x\r\n%s\r\n" % (MIB, body[:MIB]))
    wait_until(lambda: list((folder / "files").iterdir()), "the file to be begun")
    if ending == "leaves":
        client.close()
    else:
        client.send(b"no chunk\r\n")
        assert_error(client.read_response(), 400, "malformed")
    wait_until(lambda: not list((folder / "files").iterdir()), "the file to be removed")
    assert api.read("/v1/files").json()["data"] == []


def test_bad_calls_are_told_why(api):
    def post_form(*parts):
        return api.router.post("/v1/files", *multipart(*parts))

    body, headers = multipart(Part("file", "x", "in.jsonl"))
    assert_error(api.router.post("/v1/files", body[:-8], headers), 400, "closing boundary")
    assert_error(api.router.post("/v1/files", {"file": "x"}), 400, "multipart")
    huge = api.router.begin("/v1/files", b"x" * MIB, headers | {"Content-Length": 300 * MIB})
    assert_error(huge.read_response(), 413, "200 MiB")
    assert_error(post_form(Part("purpose", "batch")), 400, "no 'file'")
    assert_error(post_form(Part("file", "in.jsonl")), 400, "@PATH")
    assert_error(api.try_upload(b"x", Part("purpose", "vision")), 400, "purpose")
    assert_error(api.try_upload(b"x", Part("expires_after[seconds]", "5")), 400, "3600")
    assert api.read("/v1/files").json()["data"] == []

    file = api.upload(lines(1))
    assert_error(api.try_create("../batches.sqlite"), 404, "no uploaded file")
    assert_error(api.try_create(file, endpoint="/sleep"), 400, "endpoint")
    assert_error(api.try_create(file, completion_window="soon"), 400, "completion_window")
    assert_error(api.try_create(file, metadata={"a": 1}), 400, "metadata")
    assert_error(api.call("POST", "/v1/batches", "{"), 400, "JSON")
    assert_error(api.call("GET", "/v1/batches?limit=101"), 400, "limit")
    assert_error(api.call("GET", "/v1/batches/x'%22"), 404, "no batch")
    assert_error(api.call("DELETE", f"/v1/files/{file}/content"), 404, "no such path")
    assert_error(api.call("PUT", "/v1/files"), 405)


def test_files_as_people_save_them_give_the_same_results(api):
    rows = [encode(row) for row in lines(3)]
    spellings = [
        b"\xef\xbb\xbf" + b"\r\n".join(rows) + b"\r\n",
        b"\n\n" + b" \t\n\n  ".join(rows) + b"\n \n",
        b"\r".join(rows),
        b"".join(b"\xef\xbb\xbf" + row + b"\n" for row in rows),
    ]
    for job in [api.start(content) for content in spellings]:
        api.assert_all_answered(job, 3)


def test_validation_names_every_bad_line_and_runs_none(engine, api):
    rows = [
        line("a"),
        "",
        '{"custom_id": "b",',
        '{"custom_id": "\\u0061", "body": {}}',
        line("c", url="/v1/embeddings"),
        line("d", chat("x", stream=True)),
        line("e", chat("x", model="other")),
        {"custom_id": 7, "body": {}},
        {"custom_id": "f"},
    ]
    job = api.wait_for_end(api.start(b"\r\n".join(map(encode, rows))))
    assert (job["status"], job["output_file_id"], engine.exchanges) == ("failed", None, [])
    assert [(error["line"], error["code"]) for error in job["errors"]["data"]] == [
        (3, "invalid_json_line"),
        (4, "duplicate_custom_id"),
        (5, "mismatched_endpoint"),
        (6, "invalid_request"),
        (7, "mismatched_model"),
        (8, "invalid_custom_id"),
        (9, "invalid_request"),
    ]
    assert "line 1 has the same" in job["errors"]["data"][1]["message"]


def test_a_file_of_the_wrong_kind_is_told_so_once(api):
    causes = {
        "UTF-8": jsonl(lines(2)).decode().encode("utf-16"),
        "JSON Lines": json.dumps(lines(2), indent=2).encode(),
        "no requests": b"\n",
        "over 50000": b"".join(b'{"custom_id":"%d","body":{}}\n' % n for n in range(50_002)),
    }
    for cause, job in {cause: api.start(content) for cause, content in causes.items()}.items():
        [error] = api.wait_for_end(job)["errors"]["data"]
        assert cause in error["message"]


@pytest.mark.parametrize("ending", ["cancelled", "expired"])
def test_a_job_that_ends_early_has_a_result_for_every_line(engine, api, ending):
    def answer_some(exchange):
        (repeat_prompt if engine.exchanges.index(exchange) < 3 else hold)(exchange)

    engine.script = answer_some
    job_id = api.start(lines(1500), completion_window="24h" if ending == "cancelled" else "2s")
    if ending == "cancelled":
        job = api.wait_for(job_id, lambda job: job["request_counts"]["completed"] == 3)
        assert_error(api.call("DELETE", f"/v1/files/{job['input_file_id']}"), 409, job_id)
        [shown] = wait_until(
            lambda: [
                each
                for each in api.read("/kvroute/status").json()["batches"]["jobs"]
                if each["completed"] == 3
            ],
            "the status to show the job",
        )
        assert (shown["id"], shown["total"]) == (job_id, 1500)
        assert api.call("POST", f"/v1/batches/{job_id}/cancel").json()["status"] == "cancelling"

    job = api.wait_for_end(job_id)
    outputs, errors = api.results(job)
    assert (job["status"], len(outputs) + len(errors)) == (ending, 1500)
    assert len(outputs) == 3 or ending == "expired"
    assert {row["error"]["code"] for row in errors.values()} == {f"batch_{ending}"}
    again = api.call("POST", f"/v1/batches/{job_id}/cancel")
    assert again.status == (200 if ending == "cancelled" else 409)
    api.router.wait_until_idle()


def assert_apart(owner, other):
    job = owner.wait_for_end(owner.start(lines(1)))
    for file in job["input_file_id"], job["output_file_id"]:
        assert_error(other.call("GET", f"/v1/files/{file}"), 404)
        assert_error(other.call("GET", f"/v1/files/{file}/content"), 404)
        assert_error(other.call("DELETE", f"/v1/files/{file}"), 404)
    assert_error(other.try_create(job["input_file_id"]), 404)
    assert_error(other.call("GET", f"/v1/batches/{job['id']}"), 404)
    assert_error(other.call("POST", f"/v1/batches/{job['id']}/cancel"), 404)
    assert other.read("/v1/files").json()["data"] == other.read("/v1/batches").json()["data"] == []
    owner.assert_all_answered(job["id"], 1)


def test_a_tenant_sees_only_its_own_and_keeps_its_limits(engine, start, tmp_path):
    tenants = [
        {"name": "a", "keys": ["key-a1", "key-a2"]},
        {"name": "b", "keys": ["key-b"], "models": ["other"]},
    ]
    (tmp_path / "tenants.json").write_text(json.dumps({"tenants": tenants}))
    router = start(tenants_file=tmp_path / "tenants.json", api_key="engine-key")
    assert_apart(Batches(router, "key-a1"), Batches(router, "key-b"))
    assert len(Batches(router, "key-a2").read("/v1/batches").json()["data"]) == 1
    assert_error(Batches(router).try_upload(b"x"), 401)

    other = Batches(router, "key-b")
    _, errors = other.results(other.wait_for_end(other.start(lines(1))))
    assert errors["line-0"]["response"]["status_code"] == 403
    assert [each.headers.get("authorization") for each in engine.exchanges] == ["Bearer engine-key"]


def test_where_only_engines_check_keys_each_key_is_an_owner(api, folder):
    assert_apart(Batches(api.router, "secret-of-one"), api)
    stored = b"".join(path.read_bytes() for path in folder.glob("batches.sqlite*"))
    assert b"completed" in stored and b"secret-of-one" not in stored


def test_a_job_cannot_borrow_the_engines_key(start):
    router = start(api_key="engine-key")
    assert_error(Batches(router, "made-up").try_upload(b"x"), 401)
    forwarded = {"X-Forwarded-For": "192.0.2.1"}
    assert_error(router.get("/v1/files", forwarded), 401)
    assert Batches(router, "engine-key").try_upload(b"x").status == 200


def test_the_folder_is_private_and_has_one_user(engine, api, folder):
    api.wait_for_end(api.start(lines(1)))
    modes = {stat.S_IMODE(path.stat().st_mode) for path in [folder, *folder.rglob("*")]}
    assert modes == {0o600, 0o700}

    flags = ["--host", "127.0.0.1", "--port", 0, "--prometheus-port", 0, "--enable-batch-api"]
    second = run_kvroute(*worker_urls(engine), *flags)
    assert second.returncode != 0
    assert f"{folder}: another process is using it" in second.stderr


def test_without_the_flag_nothing_is_stored(engine, start_router, folder):
    router = start_router(worker_urls(engine), file_storage_path=folder)
    assert router.served_by("/v1/batches", {}) == engine.url
    assert not folder.exists()
