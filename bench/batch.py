"""A batch job on idle simulated engines, beside a client that sends the same lines itself.

The lines ask about shared documents, in a shuffled order. Both go through the same kind of router,
each with fresh engines. The job's time runs from the start of its upload to its downloaded results.
"""

import argparse
import json
import random
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from launch import Fleet, fetch, wait_until_ready
from processes import BenchmarkError, free_port, progress, run_benchmark, running
from replaying.runs import engine_totals, serve_engines
from tables import conditions, table, verdict

ENDPOINT = "/v1/chat/completions"
CLIENT_CONCURRENCY = 256
BYTES_PER_TOKEN = 4
TIMEOUT_S = 900

Body = dict[str, Any]


@dataclass(frozen=True)
class Score:
    seconds: float
    hit_rate: float


def make_bodies(options: argparse.Namespace) -> list[Body]:
    chance = random.Random(1)
    bodies = []
    for _ in range(options.documents):
        document = chance.randbytes(options.document_tokens * BYTES_PER_TOKEN // 2).hex()
        for _ in range(options.questions):
            messages = [
                {"role": "system", "content": document},
                {"role": "user", "content": chance.randbytes(100).hex()},
            ]
            bodies.append(
                {"model": "simulated", "messages": messages, "max_tokens": options.output_tokens}
            )
    chance.shuffle(bodies)
    return bodies


def call(port: int, path: str, body: str | None = None, kind: str = "application/json") -> bytes:
    with closing(HTTPConnection("127.0.0.1", port, timeout=TIMEOUT_S)) as connection:
        connection.request("GET" if body is None else "POST", path, body, {"Content-Type": kind})
        response = connection.getresponse()
        text = response.read()
    if response.status != 200:
        raise BenchmarkError(f"{path} answered {response.status}: {text[:200]!r}")
    return text


def run_as_client(port: int, bodies: list[Body]) -> None:
    with ThreadPoolExecutor(CLIENT_CONCURRENCY) as pool:
        list(pool.map(lambda body: call(port, ENDPOINT, json.dumps(body)), bodies))


def run_as_job(port: int, bodies: list[Body]) -> None:
    lines = (json.dumps({"custom_id": str(n), "body": body}) for n, body in enumerate(bodies))
    head = '--edge\r\nContent-Disposition: form-data; name="file"; filename="job.jsonl"\r\n\r\n'
    form = head + "\n".join(lines) + "\r\n--edge--\r\n"
    file = json.loads(call(port, "/v1/files", form, "multipart/form-data; boundary=edge"))

    terms = {
        "input_file_id": file["id"],
        "endpoint": ENDPOINT,
        "completion_window": f"{TIMEOUT_S}s",
    }
    job = json.loads(call(port, "/v1/batches", json.dumps(terms)))
    while job["status"] in ("validating", "in_progress"):
        time.sleep(0.1)
        job = json.loads(call(port, f"/v1/batches/{job['id']}"))
    if job["request_counts"]["completed"] != len(bodies):
        raise BenchmarkError(f"the job ended as {job['status']}: {job['request_counts']}")
    call(port, f"/v1/files/{job['output_file_id']}/content")


def measure(
    options: argparse.Namespace, cache_tokens: int, send: Callable[[int, list[Body]], None]
) -> Score:
    bodies = make_bodies(options)
    with ExitStack() as cleanup:
        flags = [f"--engines={options.engines}", f"--kv-tokens={cache_tokens}"]
        flags.append(f"--engine-speeds={options.time_scale}")
        fleet = Fleet(serve_engines(options.build, flags, cleanup), cache_tokens)

        port = free_port()
        folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="bench-"))
        command = [f"{options.build}/kvroute", "--host=127.0.0.1", f"--port={port}"]
        command += ["--prometheus-port=0", "--log-level=warning"]
        command += ["--enable-batch-api", f"--file-storage-path={folder}", "--worker-urls"]
        command += [f"http://127.0.0.1:{each}" for each in fleet.ports]
        router = cleanup.enter_context(running(command, stdout=subprocess.DEVNULL))
        wait_until_ready("kvroute", router, lambda: fetch(port, "/health") is not None)

        started = time.monotonic()
        send(port, bodies)
        seconds = time.monotonic() - started
        totals = engine_totals(fleet)
    hits = totals["vllm:prefix_cache_hits_total"] / totals["vllm:prefix_cache_queries_total"]
    progress(
        f"{send.__name__}, caches of {cache_tokens} tokens: {seconds:.1f} s, {hits:.0%} cached"
    )
    return Score(seconds, hits)


def run() -> str:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path(__file__).parents[1] / "build")
    parser.add_argument("--engines", type=int, default=4)
    parser.add_argument("--cache-tokens", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--documents", type=int, default=200)
    parser.add_argument("--document-tokens", type=int, default=4000)
    parser.add_argument("--questions", type=int, default=10, help="about each document")
    parser.add_argument("--output-tokens", type=int, default=64)
    parser.add_argument("--time-scale", type=float, default=2, help="how much faster engines run")
    options = parser.parse_args()

    rows, verdicts = [], []
    for cache_tokens in options.cache_tokens:
        job = measure(options, cache_tokens, run_as_job)
        client = measure(options, cache_tokens, run_as_client)
        cells = [f"{each.seconds:.1f} s, {each.hit_rate:.0%} cached" for each in (job, client)]
        rows.append([f"{cache_tokens:,}", *cells, f"{job.seconds / client.seconds:.2f}"])
        target = f"With caches of {cache_tokens:,} tokens, the job ends sooner"
        verdicts.append(verdict(target, job.seconds < client.seconds))

    header = ["Each cache, tokens", "Job", f"Client, {CLIENT_CONCURRENCY} at a time", "Ratio"]
    setting = [
        f"{options.engines} simulated engines at {options.time_scale:g} times their speed",
        f"{options.documents} documents of {options.document_tokens} tokens, with "
        f"{options.questions} questions each and replies of {options.output_tokens} tokens",
    ]
    return "\n\n".join([table(header, rows), "\n".join(verdicts), conditions(setting)])


if __name__ == "__main__":
    run_benchmark(run)
