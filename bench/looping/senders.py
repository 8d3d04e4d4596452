"""Traffic that does not wait for replies: a tenant's chats at a trace's times, and a batch job."""

import asyncio
import json
from bisect import bisect
from contextlib import closing
from http.client import HTTPConnection
from itertools import accumulate, count

from looping.client import Client, Reply
from looping.loop import OVERTIME_MAX_S, Window
from processes import BenchmarkError
from replaying.prompts import Arrival, chat_messages

CHATS = "/v1/chat/completions"
JOB_TOKENS_MAX = 47_000_000  # Their text is a little under 200 MB.
LATE_MAX_S = 5
BOUNDARY = "between-the-parts"


async def send_chats(
    client: Client, arrivals: list[Arrival], speed: float, window: Window, tenant: str
) -> list[Reply]:
    """The tenant's name is also its key. A trace that ends begins again, with new text."""
    chats = []
    for lap, arrival in ((lap, arrival) for lap in count() for arrival in arrivals):
        due_s = (lap * arrivals[-1].time_s + arrival.time_s) / speed
        if due_s >= window.end_s:
            break
        if (early_s := due_s - client.now_s()) > 0:
            await client.pause(early_s)
        if early_s < -LATE_MAX_S:
            raise BenchmarkError("the machine is too busy to send on time; lower --time-scale")
        messages = chat_messages(arrival, f"{tenant} {lap}")
        chat = client.chat(messages, arrival.output_tokens, key=tenant)
        chats.append(asyncio.create_task(chat))
    return await asyncio.wait_for(asyncio.gather(*chats), OVERTIME_MAX_S / client.time_scale)


def post(port: int, path: str, content_type: str, body: str) -> str:
    """Returns the id of what was created."""
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request("POST", path, body, {"Content-Type": content_type})
        response = connection.getresponse()
        answer = response.read().decode()
    if response.status != 200:
        raise BenchmarkError(f"{path} answered {response.status}: {answer}")
    return str(json.loads(answer)["id"])


def submit_batch(client: Client, arrivals: list[Arrival]) -> None:
    """The job has as many of the requests as one file may hold."""
    count_max = bisect(list(accumulate(one.input_tokens for one in arrivals)), JOB_TOKENS_MAX)
    lines = "".join(
        f'{{"custom_id":"{number}","method":"POST","url":"{CHATS}",'
        f'"body":{client.body(chat_messages(arrival, "batch"), arrival.output_tokens)}}}\n'
        for number, arrival in enumerate(arrivals[:count_max])
    )
    part = f"--{BOUNDARY}\r\nContent-Disposition: form-data; "
    form = f'{part}name="purpose"\r\n\r\nbatch\r\n'
    form += f'{part}name="file"; filename="job.jsonl"\r\n\r\n{lines}\r\n--{BOUNDARY}--\r\n'
    file_id = post(client.port, "/v1/files", f"multipart/form-data; boundary={BOUNDARY}", form)
    job = {"input_file_id": file_id, "endpoint": CHATS, "completion_window": "24h"}
    post(client.port, "/v1/batches", "application/json", json.dumps(job))
