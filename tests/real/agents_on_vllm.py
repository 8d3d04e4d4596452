"""Plays the agents of bench/agents.py through real routers, to whole vLLMs with scripted steps.

The routers take turns before the same engines. Run it with PYTHONPATH=tests:bench.
"""

import tempfile
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import whole_vllm
from whole_vllm import BLOCK_TOKENS, MODEL, StepTimes, WholeVllm

from launch import Fleet
from looping.arguments import parse_arguments
from looping.report import render, score_cells
from looping.runs import play
from processes import progress, run_benchmark

CONTEXT_TOKENS = 8192  # This is SmolLM2's limit, so the conversations must shrink to fit.


def start_vllms(model, cleanup):
    flags = [
        *("--num-gpu-blocks-override", model.cache_tokens // BLOCK_TOKENS),
        *("--max-model-len", CONTEXT_TOKENS, "--max-num-batched-tokens", model.step_tokens),
        "--disable-uvicorn-access-log",
    ]
    times = StepTimes(
        model.step_s / model.time_scale,
        model.prefill_tokens_per_s * model.time_scale,
        model.million_context_tokens_s / model.time_scale,
    )
    program, checkpoint = whole_vllm.install(), whole_vllm.download_checkpoint()
    logs = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="bench-")))
    engines = []
    for number in range(model.count):
        engine = WholeVllm(program, checkpoint, logs / f"{number}.log", flags=flags)
        engines.append(cleanup.enter_context(closing(engine)))
    for engine in engines:
        engine.wait_until_ready()
        engine.set_step_times(times)
    return engines


def run():
    defaults = {"engines": 2, "agents": 48, "shrink": 16, "time_scale": 10}
    setting, entrants = parse_arguments(__doc__, **defaults, warmup=400, duration=1000)
    setting = replace(setting, model_name=MODEL)
    model = setting.engines
    runs = []
    with ExitStack() as cleanup:
        engines = start_vllms(model, cleanup)
        ports = [engine.port for engine in engines]
        fleet = Fleet(ports, model.cache_tokens, model.time_scale, tokens_per_rendered_id=1)
        for entrant in entrants:
            for engine in engines:
                engine.reset_cache()
            runs += play(setting, {entrant: fleet})
            progress(" | ".join([entrant.name, *score_cells(runs[-1].score)]))
    return render(setting, f"whole vLLMs {whole_vllm.VERSION}", runs)


if __name__ == "__main__":
    run_benchmark(run)
