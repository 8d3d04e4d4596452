"""The official OpenAI client. Apart from the rest, as it is slow to import."""

import openai


def openai_client(server, timeout=15):
    """A client for anything with a `url`. It never retries, which would hide a fault."""
    return openai.OpenAI(
        base_url=f"{server.url}/v1",
        api_key="client-key",
        max_retries=0,
        timeout=timeout,
        http_client=openai.DefaultHttpxClient(trust_env=False),
    )
