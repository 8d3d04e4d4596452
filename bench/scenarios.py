"""What is measured: one row for each load, with kvroute's target for it."""

from dataclasses import dataclass

KIB = 1024
ENGINE_COUNT = 8
IDLE_MEMORY_TARGET_MIB = 15


@dataclass(frozen=True)
class Scenario:
    name: str
    target: float  # The most that kvroute may cost, as a multiple of the baseline.
    body_bytes: int
    connections: int
    requests: int
    max_tokens: int = 16
    stream: bool = False
    split_target: float | None = None  # The most for two legs, as a multiple of kvroute's one.

    @property
    def unit(self) -> str:
        """What the CPU time is divided by."""
        return "event" if self.stream else "request"

    def load_arguments(self) -> list[str]:
        return [
            f"--body-bytes={self.body_bytes}",
            f"--connections={self.connections}",
            f"--requests={self.requests}",
            f"--max-tokens={self.max_tokens}",
            *(["--stream"] if self.stream else []),
        ]


SCENARIOS = {
    scenario.name: scenario
    for scenario in (
        Scenario("1KiB", 1.3, body_bytes=KIB, connections=32, requests=25_000),
        Scenario(
            "32KiB", 1.8, body_bytes=32 * KIB, connections=32, requests=12_000, split_target=2.2
        ),
        Scenario("512KiB", 2.5, body_bytes=512 * KIB, connections=32, requests=2_000),
        Scenario(
            "500streams",
            1.1,
            body_bytes=KIB,
            connections=500,
            requests=500,
            max_tokens=150,
            stream=True,
        ),
    )
}
