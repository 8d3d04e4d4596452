"""The simulator's engine model, made smaller and faster so that a run needs little CPU or time."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from launch import Fleet
from replaying.runs import TOKENS_PER_WRITE, serve_engines


@dataclass(frozen=True)
class EngineModel:
    """Prompts, replies and caches are divided by `shrink`, and each token takes that much longer.

    So a turn takes as long as it does at full size, in the model's seconds.
    """

    count: int
    shrink: int
    time_scale: float  # This many of the model's seconds pass in a real one.
    full_cache_tokens: int = 500_000

    @property
    def cache_tokens(self) -> int:
        return self.full_cache_tokens // self.shrink

    @property
    def block_tokens(self) -> int:
        return 512 // self.shrink

    @property
    def step_tokens(self) -> int:
        """This does not shrink, so that a reply's steps carry as much prefill as at full size."""
        return 2048

    @property
    def prefill_tokens_per_s(self) -> float:
        return 12_000 / self.shrink

    @property
    def step_s(self) -> float:
        return 0.012 * self.shrink

    @property
    def million_context_tokens_s(self) -> float:
        """What a step takes for each million tokens of context."""
        return 0.03 * self.shrink**2

    @property
    def flags(self) -> list[str]:
        """Both `kvroute simulate` and `kvroute engines` take these."""
        return [
            f"--engines={self.count}",
            f"--kv-tokens={self.cache_tokens}",
            f"--block-tokens={self.block_tokens}",
            f"--step-tokens={self.step_tokens}",
            f"--prefill-rate={self.prefill_tokens_per_s}",
            f"--step-time={self.step_s}",
            f"--context-time={self.million_context_tokens_s}",
        ]

    def serve(self, build: Path, cleanup: ExitStack) -> Fleet:
        flags = [*self.flags, f"--engine-speeds={self.time_scale}"]
        flags.append(f"--stream-interval={TOKENS_PER_WRITE}")
        return Fleet(serve_engines(build, flags, cleanup), self.cache_tokens, self.time_scale)
