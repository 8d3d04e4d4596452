"""A stream that a test plays from both ends."""

from typing import NamedTuple

from .bodies import CHAT, chat
from .client import Client, Response
from .exchange import Exchange
from .scripts import hold, token


class Stream(NamedTuple):
    exchange: Exchange
    response: Response
    client: Client


def open_stream(router, engine, first="Hello", **head):
    """Returns once the client has the head, and the token `first`.

    The engine holds this request, and all that follow.
    """
    engine.script = hold
    client = router.begin(CHAT, chat("hello", stream=True))
    exchange = engine.next_exchange()
    exchange.start_stream(**head)
    exchange.send(token(first))
    response = client.read_head()
    assert response.next_event() == token(first)
    return Stream(exchange, response, client)
