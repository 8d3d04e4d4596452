"""Asks one question through the official client of any of the four APIs that vLLM serves."""

from whole_vllm import MODEL

from harness import message
from harness.official import anthropic_client, openai_client

TIMEOUT_SECS = 120
GREEDY = {"temperature": 0}


def chat_completions(server, prompt, max_tokens, stream, key):
    with openai_client(server, TIMEOUT_SECS, key) as client:
        reply = client.chat.completions.create(
            model=MODEL,
            messages=[message("user", prompt)],
            max_tokens=max_tokens,
            **_completion_options(stream),
        )
        if stream:
            yield from (choice.delta.content for chunk in reply for choice in chunk.choices)
        else:
            yield reply.choices[0].message.content


def completions(server, prompt, max_tokens, stream, key):
    with openai_client(server, TIMEOUT_SECS, key) as client:
        reply = client.completions.create(
            model=MODEL, prompt=prompt, max_tokens=max_tokens, **_completion_options(stream)
        )
        for chunk in reply if stream else [reply]:
            yield from (choice.text for choice in chunk.choices)


def responses(server, prompt, max_tokens, stream, key):
    with openai_client(server, TIMEOUT_SECS, key) as client:
        reply = client.responses.create(
            model=MODEL, input=prompt, max_output_tokens=max_tokens, stream=stream, **GREEDY
        )
        if not stream:
            yield reply.output_text
            return
        beginnings = 0
        for event in reply:
            beginnings += event.type == "response.created"
            if event.type == "response.output_text.delta":
                yield event.delta
        assert beginnings == 1, "a retry must not show the client a second response"


def messages(server, prompt, max_tokens, stream, key):
    with anthropic_client(server, TIMEOUT_SECS, key) as client:
        reply = client.messages.create(
            model=MODEL,
            messages=[message("user", prompt)],
            max_tokens=max_tokens,
            stream=stream,
            extra_body=GREEDY,
        )
        if stream:
            yield from (event.delta.text for event in reply if event.type == "content_block_delta")
        else:
            yield reply.content[0].text


APIS = [chat_completions, completions, responses, messages]


def ask(api, server, prompt, *, max_tokens, stream, key="client-key"):
    """Yields the pieces of the reply's text. The request is sent when the first one is wanted."""
    return (piece for piece in api(server, prompt, max_tokens, stream, key) if piece)


def _completion_options(stream):
    streaming = {"stream": True, "stream_options": {"include_usage": True}}
    return GREEDY | streaming if stream else GREEDY
