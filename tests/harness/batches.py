"""Files and batch jobs, over plain HTTP."""

import json
from collections import Counter

from .bodies import CHAT, Part, chat, encode, multipart

ENDED = {"completed", "failed", "expired", "cancelled"}


def line(custom_id, body=None, url=CHAT):
    """One request of an input file. By default its prompt is its id."""
    body = chat(custom_id) if body is None else body
    return {"custom_id": custom_id, "method": "POST", "url": url, "body": body}


def lines(count):
    return [line(f"line-{number}") for number in range(count)]


def jsonl(rows):
    return b"".join(encode(row) + b"\n" for row in rows)


def prompt_of(exchange):
    return exchange.json()["messages"][-1]["content"]


def repeat_prompt(exchange):
    """An engine's script, whose reply shows which line it answers."""
    usage = {"prompt_tokens": 3, "completion_tokens": 2}
    exchange.reply({"said": prompt_of(exchange), "usage": usage})


class Batches:
    """The API as one client sees it."""

    def __init__(self, router, key=None):
        self.router = router
        self.headers = {"Authorization": f"Bearer {key}"} if key else {}

    def call(self, method, path, body=None):
        return self.router.request(method, path, body, self.headers)

    def read(self, path):
        response = self.call("GET", path)
        assert response.status == 200, response
        return response

    def try_upload(self, content, *fields):
        body, headers = multipart(
            Part("purpose", "batch"), Part("file", content, "in.jsonl"), *fields
        )
        return self.router.post("/v1/files", body, headers | self.headers)

    def upload(self, content):
        response = self.try_upload(content if isinstance(content, bytes) else jsonl(content))
        assert response.status == 200, response
        return response.json()["id"]

    def try_create(self, file, **fields):
        return self.call("POST", "/v1/batches", {"input_file_id": file, "endpoint": CHAT, **fields})

    def start(self, content, **fields):
        """Uploads bytes or a list of lines, creates a job for them and returns the job's id."""
        response = self.try_create(self.upload(content), **fields)
        assert response.status == 200, response
        return response.json()["id"]

    def job(self, job_id):
        return self.read(f"/v1/batches/{job_id}").json()

    def wait_for(self, job_id, condition):
        def reached():
            job = self.job(job_id)
            return condition(job) and job

        return self.router.wait_until(reached, "the job to get there")

    def wait_for_end(self, job_id):
        return self.wait_for(job_id, lambda job: job["status"] in ENDED)

    def results(self, job):
        """The job's outputs and its errors, each by `custom_id`. No id may have two results."""
        files = [job["output_file_id"], job["error_file_id"]]
        texts = [self.read(f"/v1/files/{file}/content").body if file else b"" for file in files]
        rows = [[json.loads(row) for row in text.splitlines()] for text in texts]
        counts = Counter(row["custom_id"] for part in rows for row in part)
        assert [name for name, count in counts.items() if count > 1] == []
        assert job["request_counts"] == {
            "total": len(counts),
            "completed": len(rows[0]),
            "failed": len(rows[1]),
        }
        return [{row["custom_id"]: row for row in part} for part in rows]

    def assert_all_answered(self, job_id, count):
        """For a job of `lines(count)`, on engines that run `repeat_prompt`."""
        job = self.wait_for_end(job_id)
        outputs, errors = self.results(job)
        assert (job["status"], errors) == ("completed", {})
        said = {name: row["response"]["body"]["said"] for name, row in outputs.items()}
        assert said == {row["custom_id"]: row["custom_id"] for row in lines(count)}
        assert job["usage"]["total_tokens"] == 5 * count
