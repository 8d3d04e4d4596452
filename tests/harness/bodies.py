"""Request bodies."""

import json
import random
from typing import NamedTuple

MODEL = "tiny-model"
CHAT = "/v1/chat/completions"


def encode(body):
    """Bytes stay as they are, text becomes UTF-8 and anything else becomes JSON."""
    if isinstance(body, bytes):
        return body
    return (body if isinstance(body, str) else json.dumps(body, ensure_ascii=False)).encode()


def prose(seed, size):
    """`size` characters that are the same for one seed, and differ from the start for another."""
    return random.Random(str(seed)).randbytes(size // 2 + 1).hex(" ", -3)[:size]


def message(role, content, **fields):
    return {"role": role, "content": content, **fields}


def chat(*messages, model=MODEL, **fields):
    """A chat request. A plain string stands for a user's message."""
    messages = [message("user", m) if isinstance(m, str) else m for m in messages]
    return {"model": model, "messages": messages, **fields}


class Part(NamedTuple):
    name: str
    content: bytes | str
    filename: str | None = None


def multipart(*parts, boundary="form-boundary-7d1c"):
    """A form's body and the headers to send with it."""
    body = b""
    for part in parts:
        head = f'--{boundary}\r\nContent-Disposition: form-data; name="{part.name}"'
        if part.filename:
            head += f'; filename="{part.filename}"\r\nContent-Type: application/octet-stream'
        body += head.encode() + b"\r\n\r\n" + encode(part.content) + b"\r\n"
    body += f"--{boundary}--\r\n".encode()
    return body, {"Content-Type": f"multipart/form-data; boundary={boundary}"}
