"""What vLLM sends on each API that generates text, when all is well and when it is not."""

import json
from typing import NamedTuple

from .bodies import CHAT, MODEL, message
from .responses import RESPONSES
from .scripts import DONE, event, token

KEEP_ALIVE = b": keep-alive\n\n"
ENGINE_DEAD = "The server had an error while processing your request."
QUEUE_FULL = "The engine is currently busy and cannot accept new requests."


def _typed(kind, **members):
    return event({**members, "type": kind}, kind)


class Api(NamedTuple):
    """The OpenAI chat API. The other APIs change the parts that differ."""

    name: str
    path: str

    def __str__(self):
        return self.name

    def request(self, text, stream=False, model=MODEL, **fields):
        return {"model": model, **self.prompt(text), "stream": stream, **fields}

    def prompt(self, text):
        return {"messages": [message("user", text)]}

    def preamble(self, engine):
        """The events that an engine sends before it has begun to work on the request."""
        return b""

    def output(self):
        return token("Hello")

    def ending(self):
        return DONE

    def whole_stream(self, engine):
        return self.preamble(engine) + self.output() + self.ending()

    def error(self, status, text):
        kind = "InternalServerError" if status >= 500 else "BadRequestError"
        return {"error": {"message": text, "type": kind, "param": None, "code": status}}

    def error_events(self, status, text):
        return event(self.error(status, text)) + DONE

    def fail_stream(self, exchange, status, text):
        exchange.finish(self.error_events(status, text))


class MessagesApi(Api):
    def prompt(self, text):
        return {"messages": [message("user", text)], "max_tokens": 16}

    def output(self):
        start = {"id": "msg_1", "type": "message", "role": "assistant", "content": []}
        return (
            _typed("message_start", message=start)
            + _typed("content_block_start", index=0, content_block={"type": "text", "text": ""})
            + _typed("content_block_delta", index=0, delta={"type": "text_delta", "text": "Hello"})
        )

    def ending(self):
        return _typed("content_block_stop", index=0) + _typed("message_stop")

    def error(self, status, text):
        kinds = {400: "invalid_request_error", 404: "not_found_error", 503: "overloaded_error"}
        return {"type": "error", "error": {"type": kinds.get(status, "api_error"), "message": text}}

    def error_events(self, status, text):
        return event(self.error(status, text), "error")


class ResponsesApi(Api):
    def prompt(self, text):
        return {"input": text}

    def preamble(self, engine):
        response = {"id": f"resp_{engine.port}", "status": "in_progress", "error": None}
        response["instructions"] = "The preamble repeats these, however long they are. " * 40
        kinds = ["response.created", "response.in_progress"]
        return b"".join(_typed(kind, response=response) for kind in kinds)

    def output(self):
        return _typed("response.output_text.delta", delta="Hello")

    def ending(self):
        return _typed("response.completed", response={"status": "completed", "error": None})

    def fail_stream(self, exchange, status, text):
        """vLLM sends no error event on this API, whatever the cause."""
        exchange.drop()


CHATS = Api("chat", CHAT)
MESSAGES = MessagesApi("messages", "/v1/messages")
APIS_WITH_ERROR_EVENTS = [CHATS, MESSAGES]
APIS = [*APIS_WITH_ERROR_EVENTS, ResponsesApi("responses", RESPONSES)]


def api_of(exchange):
    return next(api for api in APIS if api.path == exchange.path)


def events_in(body):
    """The events of a stream, each with its blank line, and without the comments."""
    return [part + b"\n\n" for part in body.split(b"\n\n") if part and not part.startswith(b":")]


def without_comments(body):
    return b"".join(events_in(body))


def error_in(response):
    """The error that a reply reports by its status or in an event, or None if it reports none."""
    if response.status != 200:
        return response.json()["error"]
    if response.headers.get("content-type").startswith("text/event-stream"):
        for text in events_in(response.body):
            if text != DONE and (error := json.loads(text.partition(b"data: ")[2]).get("error")):
                return error
    return None
