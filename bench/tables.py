"""Markdown that both benchmarks print."""

import platform
from collections.abc import Iterable

from processes import proc_field


def table(header: list[str], rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    rule = ["-" * width for width in widths]
    return "\n".join(
        f"| {' | '.join(map(str.ljust, row, widths))} |" for row in (header, rule, *rows)
    )


def verdict(target: str, met: bool) -> str:
    return f"{target}: {'met' if met else 'MISSED'}"


def conditions(lines: Iterable[str]) -> str:
    """A list of these and of the machine, without repeats."""
    cpu = f"CPU: {proc_field('cpuinfo', 'model name')} ({platform.machine()})"
    machine = (cpu, f"Linux {platform.release()}")
    return "\n".join(f"- {line}" for line in dict.fromkeys((*lines, *machine)))
