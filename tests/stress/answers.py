"""What the right answer to a prompt is, and what became of a request, judged by its reply."""

import json
from enum import Enum
from hashlib import blake2b

PREAMBLES = [b"You are assistant number %d. " % number * 10 for number in range(16)]
KEEP_ALIVE = b": keep-alive\n\n"
STREAM_END = b"\r\n0\r\n\r\n"


class Fate(Enum):
    WHOLE = "the whole right answer"
    BROKEN = "the start of the right answer, and then an error event"
    CUT = "the start of the right answer, and then a close that HTTP shows to be early"
    REFUSED = "an error status with an error body"
    QUARANTINED = "a 422, since two engines died with the request on them"
    DROPPED = "a close before any reply"
    LEFT = "the client hung up"
    GAVE_UP = "the client hung up because the reply took too long"
    WRONG = "anything else"


def prompt_for(nonce):
    return PREAMBLES[nonce[-1] % len(PREAMBLES)] + nonce


def answer_to(prompt, streamed):
    """The events of the answer, or its body as the only item. Every byte of the prompt counts."""
    digest = blake2b(prompt, digest_size=32).hexdigest().encode()
    if not streamed:
        return [b'{"choices":[{"message":{"content":"%s"}}]}' % digest]
    event = b'data: {"choices":[{"delta":{"content":"%d %s"}}]}\n\n'
    return [*(event % (n, digest) for n in range(1 + digest[0] % 4)), b"data: [DONE]\n\n"]


def header(head, name):
    """`head` is in lower case, and each of its lines ends with CR LF."""
    return head.partition(b"\n%s: " % name)[2].partition(b"\r")[0]


def split_reply(received):
    """The head, the body so far without its framing, and whether HTTP says that it is all."""
    head, blank_line, rest = received.partition(b"\r\n\r\n")
    head = head.lower() + b"\r\n"
    if length := header(head, b"content-length"):
        return head, rest, bool(blank_line) and len(rest) >= int(length)
    # No answer holds a CR, so a chunk's size and its data alternate.
    return head, b"".join(rest.split(b"\r\n")[1::2]), received.endswith(STREAM_END)


def judge(nonce, streamed, head, body, complete):
    if not head.strip():
        return Fate.DROPPED
    if not head.startswith(b"http/1.1 200 "):
        if head.startswith(b"http/1.1 422 ") and b"is quarantined" in body:
            return Fate.QUARANTINED
        is_error = head.startswith((b"http/1.1 4", b"http/1.1 5"))
        return Fate.REFUSED if is_error and complete and _error_in(body) else Fate.WRONG
    if header(head, b"x-request-id") != nonce:
        return Fate.WRONG

    pieces = answer_to(prompt_for(nonce), streamed)
    right = b"".join(pieces)
    body = body.replace(KEEP_ALIVE, b"")
    if not complete:
        return Fate.CUT if right.startswith(body) else Fate.WRONG
    if body == right:
        return Fate.WHOLE

    before, _, last = body.rpartition(b"data: ")
    whole_events = any(before == b"".join(pieces[:count]) for count in range(len(pieces) + 1))
    ours = last.endswith(b"\n\n") and _error_in(last).get("request_id") == nonce.decode()
    return Fate.BROKEN if streamed and whole_events and ours else Fate.WRONG


def _error_in(text):
    try:
        return json.loads(text).get("error", {})
    except ValueError:
        return {}
