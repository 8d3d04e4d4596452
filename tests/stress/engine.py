"""An engine that is quick enough for a million requests: `python -m stress.engine PORT`.

GET /mode/NAME changes how it answers:

    normal    at once, though a stream comes in two writes that split an event
    slow      in three writes, each after a pause, or with transfer parameters for a prefill leg
    working   likewise with shorter pauses
    immune    likewise, whatever marks the request holds
    erring    with a 503
    failing   with a 500
    refusing  with a 400
    lacking   with a 404
    paused    with a 200 and an error event, or with a 500 if the request is not streamed
    dropping  with a stream's head at most, and then a closed connection
    stalling  with a stream's head and comments at most, until the router hangs up
    holding   with the first event only; the rest follows when the mode next changes
    lying     with the answer to the prompt before
    prefill   with transfer parameters that name the prompt
    decode    normally if the request carries those parameters, and else wrongly

GET /drop closes every other connection at once. A body that holds one of the marks below is
refused with that mark's status, or makes the process exit.
"""

import asyncio
import os
import sys

from .answers import KEEP_ALIVE, answer_to, header
from .receiver import Receiver

PAUSES_SECS = {b"slow": 0.01, b"working": 0.004, b"immune": 0.004}
COMMENT_PAUSE_SECS = 0.5
INVALID_MARK, MALFORMED_MARK, DEADLY_MARK = "invalid-field", "malformed-field", "deadly-field"
ERROR = b'{"error":{"message":"the engine is unwell","code":%s}}'
MODE_STATUSES = {
    b"erring": b"503 Service Unavailable",
    b"failing": b"500 Internal Server Error",
    b"refusing": b"400 Bad Request",
    b"lacking": b"404 Not Found",
}
MARK_STATUSES = {
    INVALID_MARK.encode(): MODE_STATUSES[b"refusing"],
    MALFORMED_MARK.encode(): MODE_STATUSES[b"failing"],
}
PROBES = {
    b"/health": b"",
    b"/is_sleeping": b'{"is_sleeping":false}',
    b"/metrics": b"vllm:num_requests_running 0\nvllm:num_requests_waiting 0\n",
    b"/v1/models": b'{"object":"list","data":[{"id":"tiny-model"},{"id":"other-model"}]}',
}


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


class Engine:
    def __init__(self, port):
        self.mode = b"normal"
        self.held = []
        self.transports = set()
        self.last_prompt = b""
        self._head = b"HTTP/1.1 %%s\r\nx-engine: %d\r\ncontent-type: %%s\r\n%%s\r\n\r\n" % port
        self.stream_head = self._head % (
            b"200 OK",
            b"text/event-stream",
            b"transfer-encoding: chunked",
        )

    def whole(self, body, status=b"200 OK"):
        return self._head % (status, b"application/json", b"content-length: %d" % len(body)) + body

    def refusal(self, status):
        return self.whole(ERROR % status[:3], status)

    def get(self, path, asker):
        if path == b"/drop":
            for transport in self.transports - {asker}:
                transport.abort()
            return self.whole(b"")
        if path.startswith(b"/mode/"):
            self.mode = path.removeprefix(b"/mode/")
            while self.held:
                transport, rest = self.held.pop()
                transport.write(rest)
            return self.whole(b"")
        return self.whole(PROBES[path]) if path in PROBES else self.whole(b"", b"404 Not Found")


class Connection(Receiver):
    def __init__(self, engine):
        self.engine = engine
        self.loop = asyncio.get_running_loop()
        self.received = b""

    def connection_made(self, transport):
        self.transport = transport
        self.engine.transports.add(transport)

    def connection_lost(self, _):
        self.engine.transports.discard(self.transport)

    def data_received(self, data):
        self.received += data
        head, blank_line, body = self.received.partition(b"\r\n\r\n")
        if not blank_line or len(body) < int(header(head.lower(), b"content-length") or 0):
            return
        self.received = b""
        if head.startswith(b"GET "):
            self.transport.write(self.engine.get(head.split(b" ")[1], self.transport))
        elif head.startswith(b"POST /tokenize "):
            self.transport.write(self.engine.whole(b"", b"404 Not Found"))
        elif not self.fail(body):
            self.complete(body)

    def fail(self, body):
        """Fails the request if the mode or a mark calls for that, and says whether it did."""
        engine, mode = self.engine, self.engine.mode
        streamed = b'"stream":true' in body
        if mode == b"immune":
            return False
        if DEADLY_MARK.encode() in body:
            os._exit(1)

        marked = (status for mark, status in MARK_STATUSES.items() if mark in body)
        if status := MODE_STATUSES.get(mode) or next(marked, None):
            self.transport.write(engine.refusal(status))
        elif mode == b"paused" and streamed:
            events = b"data: %s\n\ndata: [DONE]\n\n" % (ERROR % b"500")
            self.transport.write(engine.stream_head + chunk(events) + chunk(b""))
        elif mode == b"paused":
            self.transport.write(engine.refusal(MODE_STATUSES[b"failing"]))
        elif mode == b"dropping":
            self.transport.write(engine.stream_head if streamed else b"")
            self.transport.close()
        elif mode == b"stalling":
            if streamed:
                self.transport.write(engine.stream_head)
                self.loop.call_later(COMMENT_PAUSE_SECS, self.send_comments)
        else:
            return False
        return True

    def send_comments(self):
        if not self.transport.is_closing():
            self.transport.write(chunk(KEEP_ALIVE))
            self.loop.call_later(COMMENT_PAUSE_SECS, self.send_comments)

    def complete(self, body):
        engine, mode = self.engine, self.engine.mode
        prompt = body.partition(b'"content":"')[2].partition(b'"')[0]
        ticket = b'"remote_request_id":"%s"' % prompt[-20:]
        if mode in PAUSES_SECS and b'"do_remote_decode":true' in body:
            reply = engine.whole(b'{"kv_transfer_params":{%s}}' % ticket)
            self.loop.call_later(PAUSES_SECS[mode], self.send, [reply], 0)
            return
        if mode == b"prefill":
            self.transport.write(engine.whole(b'{"kv_transfer_params":{%s}}' % ticket))
            return
        if mode == b"lying" or (mode == b"decode" and ticket not in body):
            prompt, engine.last_prompt = engine.last_prompt, prompt

        streamed = b'"stream":true' in body
        pieces = answer_to(prompt, streamed)
        if b'"continue_final_message":true' in body:
            said = body.rpartition(b'"content":"')[2].partition(b'"')[0]
            pieces = pieces[said.count(b" ") :]  # The text of each event has one space.
        if streamed:
            reply = b"".join([engine.stream_head, *map(chunk, pieces), chunk(b"")])
        else:
            reply = engine.whole(pieces[0])

        cut = len(reply) - 15  # Inside the last event, or inside a plain body.
        if mode == b"holding":
            cut = reply.index(b"\n\n") + 2
            self.transport.write(reply[:cut])
            engine.held.append((self.transport, reply[cut:]))
        elif mode in PAUSES_SECS:
            parts = [reply[: cut - 40], reply[cut - 40 : cut], reply[cut:]]
            self.loop.call_later(PAUSES_SECS[mode], self.send, parts, PAUSES_SECS[mode])
        elif streamed:
            self.send([reply[:cut], reply[cut:]], 0)
        else:
            self.transport.write(reply)

    def send(self, parts, pause_secs):
        if self.transport.is_closing():
            return
        self.transport.write(parts[0])
        if parts[1:]:
            self.loop.call_later(pause_secs, self.send, parts[1:], pause_secs)


async def serve(port):
    engine = Engine(port)
    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: Connection(engine), "127.0.0.1", port, backlog=4096)
    print("listening", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1])))
