"""The official clients. They are apart from the rest, as they are slow to import."""

import anthropic
import openai


def openai_client(server, timeout=15, key="client-key"):
    """A client for anything with a `url`. It never retries, which would hide a fault."""
    return openai.OpenAI(
        base_url=f"{server.url}/v1",
        api_key=key,
        max_retries=0,
        timeout=timeout,
        http_client=openai.DefaultHttpxClient(trust_env=False),
    )


def anthropic_client(server, timeout=15, key="client-key"):
    """Like `openai_client`, for the Messages API."""
    return anthropic.Anthropic(
        base_url=server.url,
        api_key=key,
        max_retries=0,
        timeout=timeout,
        http_client=anthropic.DefaultHttpxClient(trust_env=False),
    )
