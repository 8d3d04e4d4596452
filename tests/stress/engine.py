"""An engine that is quick enough for a million requests: `python -m stress.engine PORT`.

GET /mode/NAME changes how it answers:

    normal    at once, though a stream comes in two writes that split an event
    slow      in three writes, each after a pause
    erring    with a 503
    holding   with the first event only; the rest follows when the mode next changes
    lying     with the answer to the prompt before
    prefill   with transfer parameters that name the prompt
    decode    normally if the request carries those parameters, and else wrongly
"""

import asyncio
import sys

from .answers import answer_to, header
from .receiver import Receiver

SLOW_PAUSE_SECS = 0.01
PROBES = {
    b"/health": b"",
    b"/is_sleeping": b'{"is_sleeping":false}',
    b"/metrics": b"vllm:num_requests_running 0\nvllm:num_requests_waiting 0\n",
    b"/v1/models": b'{"object":"list","data":[{"id":"tiny-model"},{"id":"other-model"}]}',
}


class Engine:
    def __init__(self, port):
        self.mode = b"normal"
        self.held = []
        self.last_prompt = b""
        self._head = b"HTTP/1.1 %%s\r\nx-engine: %d\r\ncontent-type: %%s\r\n%%s\r\n\r\n" % port
        self.stream_head = self._head % (
            b"200 OK",
            b"text/event-stream",
            b"transfer-encoding: chunked",
        )

    def whole(self, body, status=b"200 OK"):
        return self._head % (status, b"application/json", b"content-length: %d" % len(body)) + body

    def get(self, path):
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

    def data_received(self, data):
        self.received += data
        head, blank_line, body = self.received.partition(b"\r\n\r\n")
        if not blank_line or len(body) < int(header(head.lower(), b"content-length") or 0):
            return
        self.received = b""
        if head.startswith(b"GET "):
            self.transport.write(self.engine.get(head.split(b" ")[1]))
        else:
            self.complete(body)

    def complete(self, body):
        engine, mode = self.engine, self.engine.mode
        prompt = body.partition(b'"content":"')[2].partition(b'"')[0]
        ticket = b'"remote_request_id":"%s"' % prompt[-20:]
        if mode == b"erring":
            error = b'{"error":{"message":"the engine is unwell"}}'
            self.transport.write(engine.whole(error, b"503 Service Unavailable"))
            return
        if mode == b"prefill":
            self.transport.write(engine.whole(b'{"kv_transfer_params":{%s}}' % ticket))
            return
        if mode == b"lying" or (mode == b"decode" and ticket not in body):
            prompt, engine.last_prompt = engine.last_prompt, prompt

        streamed = b'"stream":true' in body
        pieces = answer_to(prompt, streamed)
        if streamed:
            chunks = (b"%x\r\n%s\r\n" % (len(piece), piece) for piece in pieces)
            reply = b"".join([engine.stream_head, *chunks, b"0\r\n\r\n"])
        else:
            reply = engine.whole(pieces[0])

        cut = len(reply) - 15  # Inside the last event, or inside a plain body.
        if mode == b"holding":
            cut = reply.index(b"\n\n") + 2
            self.transport.write(reply[:cut])
            engine.held.append((self.transport, reply[cut:]))
        elif mode == b"slow":
            parts = [reply[: cut - 40], reply[cut - 40 : cut], reply[cut:]]
            self.loop.call_later(SLOW_PAUSE_SECS, self.send, parts, SLOW_PAUSE_SECS)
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
