"""What an engine does with a request. A script is any function of an `Exchange`."""

from .bodies import MODEL, encode

DONE = b"data: [DONE]\n\n"


def event(data, name=None):
    """One server-sent event."""
    return (f"event: {name}\n".encode() if name else b"") + b"data: " + encode(data) + b"\n\n"


def token(text):
    """One event of a streamed chat completion."""
    choice = {"index": 0, "delta": {"content": text}, "finish_reason": None}
    return event(_completion("chat.completion.chunk", choice))


def answer(exchange):
    """Says "Hello there", streamed if the request asks for that. It reports no usage."""
    if b'"stream":true' in exchange.body or b'"stream": true' in exchange.body:
        exchange.start_stream()
        exchange.finish(token("Hello"), token(" there"), DONE)
    else:
        said = {"role": "assistant", "content": "Hello there"}
        choice = {"index": 0, "message": said, "finish_reason": "stop"}
        exchange.reply(_completion("chat.completion", choice))


def echo(exchange):
    exchange.reply(exchange.body)


def hold(exchange):
    """Sends nothing. The test takes the exchange with `next_exchange` and plays the engine."""


def reply_with(body=b"", status=200, **options):
    return lambda exchange: exchange.reply(body, status, **options)


def vllm_metrics(running=0, waiting=0, block_size=16, blocks=None):
    """A script for `/metrics`. The page gives a cache size only if `blocks` is given."""
    labels = f'{{engine="0",model_name="{MODEL}"}}'
    lines = [
        "# TYPE vllm:num_requests_running gauge",
        f"vllm:num_requests_running{labels} {running:.1f}",
        "# TYPE vllm:num_requests_waiting gauge",
        f"vllm:num_requests_waiting{labels} {waiting:.1f}",
        "# TYPE vllm:num_requests_waiting_by_reason gauge",
        f'vllm:num_requests_waiting_by_reason{labels[:-1]},reason="capacity"}} {waiting:.1f}',
    ]
    if blocks:
        geometry = f'block_size="{block_size}",engine="0",num_gpu_blocks="{blocks}"'
        lines += [
            "# TYPE vllm:cache_config_info gauge",
            f'vllm:cache_config_info{{{geometry},mamba_block_size="None"}} 1.0',
        ]
    return reply_with("\n".join(lines) + "\n", content_type="text/plain; version=0.0.4")


def _completion(kind, choice):
    return {"id": "chatcmpl-1", "object": kind, "created": 1, "model": MODEL, "choices": [choice]}
