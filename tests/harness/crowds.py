"""Many clients at once, before the simulated engines of `kvroute engines`."""

import asyncio
import time
from contextlib import closing
from itertools import count
from typing import NamedTuple

from .bodies import CHAT, chat
from .client import request_bytes
from .process import Process
from .router import BINARY

_numbers = count()


class Outcome(NamedTuple):
    """The status is None if the client gave up. Times count from the start of the crowd."""

    status: int | None
    sent_secs: float
    ended_secs: float


def serve_simulated(cleanup, log_path, **flags):
    """Returns the arguments that name the engines to a router."""
    words = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
    engines = Process([BINARY, "engines", *words], log_path)
    cleanup.callback(engines.terminate)
    return ["--worker-urls", *engines.wait_for_output(r"^(http://.*)\n")[1].split()]


def question(output_tokens, **fields):
    text = f"Question {next(_numbers)}"
    return chat(text, model="simulated", max_tokens=output_tokens, ignore_eos=True, **fields)


class Crowd:
    def __init__(self, router):
        self.router = router
        self.began = time.monotonic()

    def now_secs(self):
        return time.monotonic() - self.began

    async def ask(self, body, patience_secs=60):
        reader, writer = await asyncio.open_connection(self.router.host, self.router.port)
        sent_secs = self.now_secs()
        with closing(writer):
            writer.write(request_bytes("POST", CHAT, body, {"Connection": "close"}))
            try:
                reply = await asyncio.wait_for(reader.read(), patience_secs)
            except TimeoutError:
                return Outcome(None, sent_secs, self.now_secs())
        return Outcome(int(reply.split(b" ", 2)[1]), sent_secs, self.now_secs())

    async def at_rate(self, per_sec, secs, make_body, patience_secs=60):
        asked = []
        for number in range(round(per_sec * secs)):
            await asyncio.sleep(number / per_sec - self.now_secs())
            asked.append(asyncio.create_task(self.ask(make_body(), patience_secs)))
        return await asyncio.gather(*asked)


def play(*parts):
    """Runs the coroutines together, and returns their results."""

    async def together():
        return await asyncio.gather(*parts)

    return asyncio.run(together())
