"""Prints the tables of docs/scheduling.md as Markdown. All engines are simulated."""

import argparse
import os
from pathlib import Path

from capacity import OURS, TOLD, Row, Simulator, print_table

AT_ONCE = [f"{OURS} --max-hold 0", "cache_aware", "block_cost_tuned", "affinity_then_load"]
CROWDS = [(1, 112), (1, 128), (1, 144), (1, 192), (1, 256), (10, 64), (10, 96), (10, 128)]
ERRORS = [
    "--token-error 0.75",
    "--token-error 1.25",
    "--engine-cache-tokens 750000",
    "--engine-cache-tokens 1250000",
]


def closed_loop(agents: Path, speed: int, sessions: int) -> list[str]:
    flags = f"--warmup 1800s --duration 5400s --speed {speed} --sessions {sessions}"
    return ["--trace", str(agents), *flags.split()]


def turns_cell(row: Row) -> str:
    return f"{row['requests_per_s']:.2f}, {row['ttft_p99_s']:.0f} s"


def print_agents(simulator: Simulator, agents: Path) -> None:
    def row(speed: int, sessions: int) -> list[str]:
        policies = (f"--policy {name}" for name in [OURS, "session_gate", *AT_ONCE])
        ours, gate, *at_once = simulator.run_all(closed_loop(agents, speed, sessions), policies)
        best = max(at_once, key=lambda other: float(other["requests_per_s"]))
        pauses = "As recorded" if speed == 1 else "A tenth"
        cells = [turns_cell(result) for result in (ours, best, gate)]
        return [pauses, str(sessions), *cells, f"{ours['ttft_max_s']:.0f} s"]

    head = ["Pauses", "Agents", f"`{OURS}`", "Best that sends at once", "`session_gate`", "Longest"]
    print_table(head, (row(*crowd) for crowd in CROWDS))

    def errors_row(sessions: int) -> list[str]:
        variants = (f"--policy {OURS} {error}" for error in ERRORS)
        results = simulator.run_all(closed_loop(agents, 1, sessions), variants)
        return [str(sessions), *(f"{result['requests_per_s']:.2f}" for result in results)]

    print_table(["Agents", *(f"`{error}`" for error in ERRORS)], map(errors_row, (192, 256)))


def print_overload(simulator: Simulator, conversation: Path) -> None:
    def row(speed: float) -> list[str]:
        flags = f"--policy {OURS} --speed {speed} {TOLD}"
        source = ["--trace", str(conversation)]
        held, at_once = simulator.run_all(source, [flags, f"{flags} --max-hold 0"])
        return [
            f"{speed:g}",
            f"{held['within_objective']:.0%}",
            f"{held['refused'] / held['requests']:.0%}",
            f"{held['goodput_prompt_tokens_per_s']:,.0f}",
            f"{at_once['within_objective']:.0%}",
        ]

    head = ["Speed", "Within", "Refused", "Prompt tokens a second within", "Within, sent at once"]
    print_table(head, map(row, (2.3, 3, 4, 6)))


def work(tenant: Row) -> float:
    return float(tenant["prefill_tokens_per_s"] + 2 * tenant["output_tokens_per_s"])


def print_tenants(simulator: Simulator, conversation: Path) -> None:
    def row(tenants: str) -> list[str]:
        named = " ".join(f"--tenant {tenant}" for tenant in tenants.split())
        flags = f"--policy {OURS} --warmup 100s --duration 1700s {TOLD} {named}"
        results = simulator.run(["--trace", str(conversation)], flags)["tenants"]
        return [
            ", ".join(f"`{tenant}`" for tenant in tenants.split()),
            " and ".join(f"{result['within_objective']:.1%}" for result in results),
            " and ".join(f"{work(result):,.0f}" for result in results),
        ]

    scenarios = [
        "a,speed=0.8",
        "a,speed=0.8 b,speed=6.9",
        "a,speed=1.1",
        "a,speed=1.1 b,speed=6.9",
        "a,speed=4,weight=3 b,speed=4",
        "a,speed=1.1 b,batch",
        "b,batch",
    ]
    head = ["Tenants", "Within the objective", "Work a second"]
    print_table(head, simulator.pool.map(row, scenarios))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    binary = Path(__file__).resolve().parents[1] / "build" / "kvroute"
    parser.add_argument("--binary", type=Path, default=binary, help="default: build/kvroute")
    parser.add_argument("--agents", type=Path, help="a trace of agents' conversations")
    parser.add_argument("--conversation", type=Path, help="a trace of chat requests")
    arguments = parser.parse_args()

    simulator = Simulator(arguments.binary, os.cpu_count() or 1)
    if arguments.agents:
        print_agents(simulator, arguments.agents)
    if arguments.conversation:
        print_overload(simulator, arguments.conversation)
        print_tenants(simulator, arguments.conversation)


if __name__ == "__main__":
    main()
