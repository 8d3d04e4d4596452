"""Takes the place of vLLM's GPU worker. Everything above the worker is vLLM's own.

The file that KVROUTE_STEP_TIMES_FILE names says what a step does, and a test may replace the file
at any time. If it holds `null`, the step runs the model. If it holds the fields of `StepTimes` in
`whole_vllm.py`, the step only takes the time that they give, and every new token is " the".

The worker has no logprobs, penalties, top-p, grammars, LoRA, pooling, media or KV connectors.
"""

import json
import os
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from paged_llama import PagedLlama
from vllm import SamplingParams
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.kv_cache_interface import AttentionSpec
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.worker.worker_base import CompilationTimes, WorkerBase

SCRIPTED_TOKEN = 260  # This is " the" in SmolLM2's vocabulary.
REREAD_SECS = 0.05


@dataclass
class Sequence:
    tokens: list[int]
    blocks: list[int]
    computed_tokens: int
    sampling: SamplingParams


def read_step_times():
    return json.loads(Path(os.environ["KVROUTE_STEP_TIMES_FILE"]).read_text())


def sleep_for_step(began, prefill_tokens, prefill_positions, context_tokens):
    """Keeps reading the times, so that a test can end a long step by making it shorter."""
    while times := read_step_times():
        prefill_work = prefill_tokens + prefill_positions / times["attention_tokens"]
        duration = (
            times["step_secs"]
            + prefill_work / times["prefill_tokens_per_sec"]
            + context_tokens / 1e6 * times["secs_per_million_context_tokens"]
        )
        remaining = began + duration - time.monotonic()
        if remaining <= 0:
            return
        time.sleep(min(remaining, REREAD_SECS))


def sample(logits, sampling):
    if sampling.temperature == 0:
        return int(logits.argmax())
    return int(torch.multinomial((logits / sampling.temperature).softmax(-1), 1))


class CpuWorker(WorkerBase):
    def init_device(self):
        self._sequences = {}

    def get_kv_cache_layer_configs(self):
        config = self.model_config.hf_config
        spec = AttentionSpec(
            block_size=self.cache_config.block_size,
            num_kv_heads=config.num_key_value_heads,
            head_size=config.hidden_size // config.num_attention_heads,
            dtype=torch.float32,
        )
        return {
            f"model.layers.{layer}.attn": FullAttentionManager.layer_config(spec)
            for layer in range(config.num_hidden_layers)
        }

    def initialize_from_config(self, config):
        self._block_count = config.num_blocks

    def get_supported_kv_cache_layouts(self):
        return ["LBNHC"]

    def get_supported_tasks(self):
        return ("generate",)

    def determine_available_memory(self):
        """Claims plenty, so that --num-gpu-blocks-override alone sets the size of the cache."""
        return 1 << 40

    def compile_or_warm_up_model(self):
        return CompilationTimes(0, 0)

    def _do_nothing(self, *args, **kwargs):
        """vLLM calls these methods, but they have no work to do without a GPU."""

    load_model = reset_encoder_cache = take_draft_token_ids = probe_forward = _do_nothing
    sleep = wake_up = shutdown = _do_nothing

    def execute_model(self, step):
        began = time.monotonic()
        self._update_sequences(step)
        is_scripted = read_step_times() is not None

        new_tokens, prefill_tokens, prefill_positions, context_tokens = [], 0, 0, 0
        for request_id, count in step.num_scheduled_tokens.items():
            sequence = self._sequences[request_id]
            if count > 1:
                prefill_tokens += count
                prefill_positions += count * (sequence.computed_tokens + count / 2)
            else:
                context_tokens += sequence.computed_tokens
            new_tokens.append(self._advance(sequence, count, is_scripted))

        if is_scripted and new_tokens:
            sleep_for_step(began, prefill_tokens, prefill_positions, context_tokens)
        request_ids = list(step.num_scheduled_tokens)
        return ModelRunnerOutput(req_ids=request_ids, sampled_token_ids=new_tokens)

    @cached_property
    def _model(self):
        """Loads the weights on first use, since an engine with scripted times never needs them."""
        checkpoint, config = self.model_config.model, self.model_config.hf_config
        return PagedLlama(checkpoint, config, self._block_count, self.cache_config.block_size)

    def _update_sequences(self, step):
        for request_id in step.finished_req_ids:
            self._sequences.pop(request_id, None)

        # A request that resumes after preemption also arrives as a new one.
        for request in step.scheduled_new_reqs:
            self._sequences[request.req_id] = Sequence(
                tokens=list(request.prefill_token_ids),
                blocks=list(request.block_ids[0]),
                computed_tokens=request.num_computed_tokens,
                sampling=request.sampling_params,
            )

        known = step.scheduled_cached_reqs
        updates = zip(known.req_ids, known.new_block_ids, known.num_computed_tokens, strict=True)
        for request_id, new_blocks, computed_tokens in updates:
            sequence = self._sequences[request_id]
            sequence.blocks += new_blocks[0] if new_blocks else []
            sequence.computed_tokens = computed_tokens

    def _advance(self, sequence, count, is_scripted):
        """Computes `count` more tokens. Returns the new token in a list, or none during prefill."""
        start = sequence.computed_tokens
        if not is_scripted:
            tokens = sequence.tokens[start : start + count]
            logits = self._model.forward(tokens, start, sequence.blocks)
        if start + count < len(sequence.tokens):
            return []
        sequence.tokens.append(SCRIPTED_TOKEN if is_scripted else sample(logits, sequence.sampling))
        return sequence.tokens[-1:]
