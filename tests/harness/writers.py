"""Engines that write one fixed reply, continue it from any place, and break where they are told."""

import json
import re
from itertools import accumulate

from .bodies import MODEL
from .scripts import DONE, event, reply_with
from .split import prefilled

TEXT = 'She said "你好" 😀 and left.\n\nThe end of it\\all came\n\tsoon after that.'
PROMPT = "Tell me a story."
PROMPT_TOKENS = 20
THINK, END_THINK = "<think>", "</think>"


def tokens_of(text):
    return re.findall(r"</?think>| ?\w+|\s|.", text)


def ids_of(text):
    return [sum(token.encode()) for token in tokens_of(text)]


def chunks_in(body):
    return [json.loads(data) for data in re.findall(rb"^data: (\{.*)", body, re.MULTILINE)]


def text_in(body, field="content"):
    choices = [choice for chunk in chunks_in(body) for choice in chunk.get("choices", [])]
    return "".join(c.get("text") or c.get("delta", {}).get(field) or "" for c in choices)


def drop(exchange):
    exchange.drop()


class Writer:
    """The script of any number of engines, which stream chats and completions as vLLM does.

    Each item of `breaks` serves one attempt. It is how many events of text that attempt sends, and
    the function that then gets the exchange.
    """

    def __init__(self, *breaks, text=TEXT, reasoning="", tokens_per_event=1):
        self.breaks = list(breaks)
        self.text, self.reasoning, self.tokens_per_event = text, reasoning, tokens_per_event
        self.attempts = []
        self.can_tokenize = True
        self.ignores_continuing = False

    def serve(self, *engines, make="vllm"):
        """With no `make`, nothing tells what program the engines are."""
        for engine in engines:
            engine.script = self
            engine.routes["/metrics"] = reply_with(status=404)
            engine.routes["/v1/models"] = reply_with({"data": [{"id": MODEL, "owned_by": make}]})
        return self

    def __call__(self, exchange):
        body = exchange.json() if exchange.body else {}
        if exchange.method == "GET":
            exchange.reply(status=404)
        elif exchange.path == "/tokenize":
            ids = ids_of(body.get("prompt") or body["content"])
            exchange.reply({"tokens": ids}, 200 if self.can_tokenize else 404)
        elif body.get("kv_transfer_params", {}).get("do_remote_decode"):
            prefilled(exchange)
        else:
            self.attempts.append(exchange)
            self._stream(exchange, body)

    def _said(self, body):
        """The reasoning and the content with which the prompt ends."""
        if "prompt" in body:
            return "", body["prompt"].removeprefix(PROMPT)
        if not body.get("continue_final_message") or self.ignores_continuing:
            return "", ""
        assert body["add_generation_prompt"] is False
        last = body["messages"][-1]
        if not last["content"].startswith(THINK):
            return last.get("reasoning_content", ""), last["content"]
        return tuple(last["content"].removeprefix(THINK + "\n").partition(END_THINK)[::2])

    def _write(self, body, thought, said):
        """Returns the deltas of the rest of the reply, its finish reason and its tokens."""
        assert self.reasoning.startswith(thought) and self.text.startswith(said)
        thinking = tokens_of(self.reasoning.removeprefix(thought))
        tokens = tokens_of(self.text.removeprefix(said))
        limit = body.get("max_completion_tokens") or body.get("max_tokens") or 1000
        reason = "length" if limit <= len(tokens) else "stop"
        tokens = tokens[:limit]

        text, stops = "".join(tokens), body.get("stop", [])
        if found := [text.index(stop) for stop in stops if stop in text]:
            text, reason = text[: min(found)], "stop"
        held = max(map(len, stops), default=1) - 1
        step = self.tokens_per_event
        ends = [max(end - held, 0) for end in accumulate(map(len, tokens))][step - 1 :: step]
        pieces = [text[start:end] for start, end in zip([0, *ends], [*ends, None], strict=True)]
        deltas = [{"reasoning": t} for t in thinking] + [{"content": p} for p in pieces if p]
        return deltas, reason, len(tokens) + (reason == "stop")

    def _stream(self, exchange, body):
        number = len(self.attempts)
        head = {
            "id": f"chatcmpl-{number}",
            "object": "chat.completion.chunk",
            "created": number,
            "model": MODEL,
        }

        def chunk(delta, reason=None, **fields):
            said = {"text": delta.get("content", "")} if "prompt" in body else {"delta": delta}
            ids = {"token_ids": [7]} if body.get("return_token_ids") else {}
            choice = {"index": 0, **said, "finish_reason": reason, **ids}
            return event({**head, "choices": [choice], **fields})

        thought, said = self._said(body)
        deltas, reason, written = self._write(body, thought, said)
        prompt_ids = [1] * PROMPT_TOKENS + ids_of(thought) + ids_of(said)
        shown = {"prompt_token_ids": prompt_ids} if body.get("return_token_ids") else {}
        events = [*map(chunk, deltas), chunk({}, reason)]
        if body.get("stream_options"):
            usage = {"prompt_tokens": len(prompt_ids), "completion_tokens": written}
            usage["total_tokens"] = len(prompt_ids) + written
            events.append(event({**head, "choices": [], "usage": usage}))

        opening = [chunk({"role": "assistant", "content": ""}, **shown)] * ("prompt" not in body)
        count, then = self.breaks.pop(0) if self.breaks else (None, None)
        exchange.rest = [*events[count:], DONE]
        exchange.start_stream()
        exchange.send(b"".join(opening + events[:count]))
        if then:
            then(exchange)
        else:
            exchange.finish(DONE)
