"""The Responses API of an engine that stores what it answers."""

import uuid

from .bodies import MODEL
from .scripts import event

RESPONSES = "/v1/responses"


class Store:
    """A script. Its refusal of an unknown id is vLLM's, and so is taking one from the request."""

    def __init__(self, takes_ids=True):
        self.takes_ids = takes_ids
        self.responses = {}

    def __call__(self, exchange):
        if exchange.path == RESPONSES:
            return self._create(exchange)
        name, _, action = exchange.path.removeprefix(RESPONSES + "/").partition("/")
        if name not in self.responses:
            return self._refuse(exchange, name)
        if exchange.method == "DELETE":
            del self.responses[name]
            return exchange.reply({"id": name, "deleted": True})
        if action == "input_items":
            return exchange.reply({"object": "list", "data": [], "has_more": False})
        if action == "cancel":
            self.responses[name]["status"] = "cancelled"
        return self._send(exchange, self.responses[name], "stream=true" in exchange.target)

    def _create(self, exchange):
        request = exchange.json()
        previous = request.get("previous_response_id")
        if previous and previous not in self.responses:
            return self._refuse(exchange, previous)
        text = {"type": "output_text", "text": "Hello", "annotations": []}
        item = {"id": "msg_1", "type": "message", "role": "assistant", "content": [text]}
        name = (self.takes_ids and request.get("request_id")) or f"resp_{uuid.uuid4().hex}"
        response = {"id": name, "object": "response", "model": request.get("model", MODEL)}
        response |= {"status": "completed", "output": [item], "previous_response_id": previous}
        self.responses[response["id"]] = response
        return self._send(exchange, response, request.get("stream"))

    def _send(self, exchange, response, streamed):
        if not streamed:
            return exchange.reply(response)
        exchange.start_stream()
        exchange.send(b": waiting\n\n")  # vLLM sends no comment here, but a proxy before it may.
        names = ["response.created", "response.in_progress", "response.completed"]
        return exchange.finish(*(event({"response": response, "type": n}, n) for n in names))

    def _refuse(self, exchange, name):
        exchange.reply({"error": {"message": f"Response with id '{name}' not found."}}, 404)
