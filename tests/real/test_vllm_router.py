"""The real vllm-router and kvroute before the same engines: what do the engines receive?

Every difference must be on the list of deliberate ones, which docs/prefill-decode.md repeats.
"""

import re
from collections import defaultdict
from typing import NamedTuple

import pytest
import real_vllm_router

from downloads import install_peer
from harness import CHAT, MODEL, chat, reply_with
from harness.split import (
    MOONCAKE,
    MORIIO_READ,
    MORIIO_WRITE,
    NIXL,
    P2P_NCCL,
    over,
    prefilled_for_push,
)

pytest_plugins = ["harness.split"]

NIXL_PUSH = NIXL._replace(name="nixl_push")
HEADERS = {"Authorization": "Bearer the-clients", "X-Custom": "1"}
ABSENT = "(absent)"

STREAMED = {"stream": True, "stream_options": {"include_usage": True}}
REQUESTS = [
    (CHAT, chat("hello")),
    (CHAT, chat("hello", max_tokens=9, min_tokens=0, temperature=0.5, novel_field=[1])),
    (CHAT + "?a=1", chat("hello", max_completion_tokens=9, min_tokens=4, **STREAMED)),
    (CHAT, chat("hello", kv_transfer_params={"the client's": 1})),
    ("/v1/completions", {"model": MODEL, "prompt": "hello", "max_tokens": 9, **STREAMED}),
    ("/v1/completions", {"model": MODEL, "prompt": [1, 2, 3]}),
    ("/v1/responses", {"model": MODEL, "input": "hello", "max_output_tokens": 9}),
    ("/v1/messages", chat("hello", max_tokens=9)),
    ("/inference/v1/generate", {"model": MODEL, "token_ids": [1, 2]}),
    ("/inference/v1/generate", {"token_ids": [1], "sampling_params": {"max_tokens": 9, "seed": 1}}),
    ("/generate", {"text": "hello"}),
]

# The real router parses some bodies into structures, and writes back each field that they have.
DEFAULTS = {
    **dict.fromkeys(["stream", "echo", "logprobs", "return_logprob", "ignore_eos"], False),
    **dict.fromkeys(["no_stop_trim", "continue_final_message", "return_hidden_states"], False),
    **dict.fromkeys(["skip_special_tokens", "separate_reasoning", "stream_reasoning"], True),
    "include_reasoning": True,
}

NIXL_ADDS = defaultdict(
    list,
    nixl=["transfer_id"],
    p2p_nccl=["transfer_id"],
    nixl_push=["transfer_id", "transfer_mode", "remote_block_ids"],
)


class Difference(NamedTuple):
    leg: str
    where: str
    theirs: object
    ours: object


def excuse(difference, flow):
    """Why the difference is deliberate, or None."""
    leg, where, theirs, ours = difference
    named_by_flags = flow.registration is None
    match where.split("/"):
        case ["target"] if ours == theirs + "?a=1":
            return "the query is kept"
        case ["header", "authorization"] if ours == HEADERS["Authorization"]:
            return "the client's credentials are passed on"
        case ["header", "x-custom"] if theirs == ABSENT:
            return "the client's headers are passed on"
        case ["header", "accept"] if (theirs, ours) == ("*/*", ABSENT):
            return "no header is made up"
        case ["header", "x-request-id"] if named_by_flags and ABSENT not in (theirs, ours):
            return "the request id holds addresses only for engines that register"
        case ["body", "kv_transfer_params", name] if (
            theirs == ABSENT and name in NIXL_ADDS[flow.name]
        ):
            return "NIXL's push needs a transfer id, and gets every parameter"
        case ["body", field] if ours == ABSENT and DEFAULTS.get(field) is theirs:
            # A prefill leg must be told not to stream.
            return None if (leg, field) == ("prefill", "stream") else "no default is written in"
    return None


def flattened(value, where):
    if not isinstance(value, dict) or not value:
        return {where: value}
    return {k: v for name in value for k, v in flattened(value[name], f"{where}/{name}").items()}


def observed(legs):
    """Everything that the engines received, with random parts named by their first appearance."""
    request_id = legs[0].headers.get("x-request-id")
    randoms = []

    def numbered(match):
        if match[0] not in randoms:
            randoms.append(match[0])
        return f"<{len(match[0])} random characters, number {randoms.index(match[0])}>"

    def steady(where, value):
        if where.startswith("body/") and value == request_id:
            return "<the request id>"
        if where.endswith("/transfer_id"):
            return re.sub(r"[0-9a-f]{32}$|[0-9a-f-]{36}$", numbered, value)
        if where == "header/x-request-id":
            return re.sub("[0-9a-f]{32}$", "<random>", value)
        return value

    facts = {}
    for name, leg in zip(("prefill", "decode"), legs, strict=True):
        assert leg.headers.get("x-request-id") == request_id
        headers = {key.lower(): leg.headers.get(key) for key, _ in leg.headers}
        del headers["content-length"]
        seen = {"method": leg.method, "target": leg.target}
        seen |= flattened(headers, "header") | flattened(leg.json(), "body")
        facts |= {(name, where): steady(where, value) for where, value in seen.items()}
    return facts


def differences(theirs, ours):
    pairs = {key: (theirs.get(key, ABSENT), ours.get(key, ABSENT)) for key in theirs | ours}
    # By repr, because 1 == True.
    return [Difference(*key, a, b) for key, (a, b) in pairs.items() if repr(a) != repr(b)]


@pytest.fixture(scope="session")
def program():
    return install_peer("vllm-router")


@pytest.fixture
def start_both(program, route, cleanup, tmp_path, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)

    def start(fleet, *flags):
        flags = ["--policy", "round_robin", *flags]
        real = real_vllm_router.VllmRouter(program, fleet, flags, tmp_path / "vllm-router.log")
        cleanup.callback(real.stop)
        return real, route(fleet, *flags)

    return start


@over(NIXL, NIXL_PUSH, MOONCAKE, P2P_NCCL, MORIIO_READ, MORIIO_WRITE)
@pytest.mark.parametrize("ranks", [1, 2])
def test_the_engines_receive_the_same(flow, ranks, start_fleet, start_both):
    fleet = start_fleet(flow, ranks=(ranks, ranks))
    if flow is NIXL_PUSH:
        fleet.prefill.script = prefilled_for_push
    routers = start_both(fleet, "--intra-node-data-parallel-size", ranks)

    def ask(router, target, body):
        """Once for each rank, in the order of the prefill's rank: either may go first."""
        seen = []
        for _ in range(ranks):
            response = router.post(target, body, HEADERS)
            assert response.status == 200, (target, response)
            seen.append(observed(fleet.next_legs()))
        return sorted(seen, key=lambda f: f.get(("prefill", "header/x-data-parallel-rank"), ""))

    unexcused, excuses = {}, set()
    for target, body in REQUESTS:
        for theirs, ours in zip(*(ask(router, target, body) for router in routers), strict=True):
            for difference in differences(theirs, ours):
                if reason := excuse(difference, flow):
                    excuses.add(reason)
                else:
                    unexcused.setdefault(repr(difference), target)
    assert not unexcused, "\n".join(f"{target}: {what}" for what, target in unexcused.items())
    expected = 5 + (flow.registration is None) + bool(NIXL_ADDS[flow.name])
    assert len(excuses) == expected, "an excuse is out of date"


def test_the_client_receives_the_same_merged_reply(start_fleet, start_both):
    def reply(tokens, offsets, prompt_logprobs, output, cached):
        values = [-1.5] * len(tokens)
        logprobs = {"tokens": tokens, "token_logprobs": values, "text_offset": offsets}
        logprobs["top_logprobs"] = [{token: -1.5} for token in tokens]
        usage = {"prompt_tokens": 2, "completion_tokens": output, "total_tokens": 2 + output}
        return {
            "choices": [{"index": 0, "logprobs": logprobs, "prompt_logprobs": prompt_logprobs}],
            "usage": usage | {"prompt_tokens_details": {"cached_tokens": cached}},
        }

    fleet = start_fleet()
    prompt = [None, {"5": {"logprob": -0.5}}]
    fleet.prefill.script = reply_with(reply(["The", " cat", " x"], [0, 3, 7], prompt, 1, cached=1))
    fleet.decode.script = reply_with(reply([" sat", " down"], [0, 4], None, 2, cached=2))
    body = {"model": MODEL, "prompt": "The cat", "echo": True, "logprobs": 1}
    theirs, ours = (router.post("/v1/completions", body).json() for router in start_both(fleet))
    assert ours == theirs
    assert ours["choices"][0]["logprobs"]["tokens"] == ["The", " cat", " sat", " down"]
