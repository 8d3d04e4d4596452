"""`kvroute calibrate` recovers the step times that a whole vLLM was scripted to take."""

import re

import pytest
from whole_vllm import BLOCK_TOKENS, StepTimes

from harness import run_kvroute

CACHE_BLOCKS = 2048
STEP_TOKENS = 1024

# vLLM's own work adds a millisecond or more to each step, and calibration rightly counts that.
# These steps are long enough for the scripted part to outweigh it, even on a busy machine.
TIMES = StepTimes(
    step_secs=0.05,
    prefill_tokens_per_sec=4000,
    secs_per_million_context_tokens=2,
    attention_tokens=6000,
)


def test_the_profile_is_within_a_tenth_of_the_script(start_vllms, report):
    flags = [
        *("--max-model-len", 8192, "--num-gpu-blocks-override", CACHE_BLOCKS),
        *("--max-num-batched-tokens", STEP_TOKENS),
    ]
    (engine,) = start_vllms(1, flags=flags)
    engine.set_step_times(TIMES)

    result = run_kvroute("calibrate", engine.url, timeout=300)
    assert result.returncode == 0, result.stderr
    report(result.stdout)
    profile = re.findall(r"^([\w-]+): ([\d.]+)", result.stdout, re.MULTILINE)
    assert {key: float(value) for key, value in profile} == pytest.approx(
        {
            "kv-tokens": CACHE_BLOCKS * BLOCK_TOKENS,
            "prefill-rate": TIMES.prefill_tokens_per_sec,
            "attention-tokens": TIMES.attention_tokens,
            "step-time": 1000 * TIMES.step_secs,
            "context-time": 1000 * TIMES.secs_per_million_context_tokens,
            "step-tokens": STEP_TOKENS,
        },
        rel=0.1,
    )
