"""The time that kvroute holds its locks, as bench/locks/timer.c tallies it."""

import struct
import subprocess
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from costing.figures import Figure, Goal
from costing.rig import KIB, Load, Rig
from launch import Instance
from processes import BenchmarkError
from proxies import KVROUTE

TALLY = struct.Struct("=4Q")
HELD_US_MAX = 2
HOLDS_PER_REQUEST_MIN = 0.9  # A lock with fewer is not one that all requests take.
NAMES_MAX = 3


class Tallies:
    """Totals by mutex."""

    def __init__(self, path: Path) -> None:
        self.holds: Counter[int] = Counter()
        self.held_ns: Counter[int] = Counter()
        self.callers: dict[int, Counter[int]] = defaultdict(Counter)
        for mutex, caller, holds, held_ns in TALLY.iter_unpack(path.read_bytes()):
            self.holds[mutex] += holds
            self.held_ns[mutex] += held_ns
            self.callers[mutex][caller] += held_ns


def held_us(rig: Rig, instance: Instance, path: Path, load: Load) -> dict[int, float]:
    """For each request, in each mutex that they all take."""
    before = Tallies(path)
    requests = rig.send(instance, load)["requests"]
    after = Tallies(path)
    return {
        mutex: (after.held_ns[mutex] - before.held_ns[mutex]) / requests / 1000
        for mutex, holds in (after.holds - before.holds).items()
        if holds >= HOLDS_PER_REQUEST_MIN * requests
    }


def lock_name(program: Path, callers: Counter[int]) -> str:
    """After the functions that hold it longest."""
    addresses = [hex(caller - 1) for caller, _ in callers.most_common()]
    lines = subprocess.check_output(["addr2line", "-f", "-e", program, *addresses], text=True)
    names = list(dict.fromkeys(lines.splitlines()[::2]))
    return "lock in " + ", ".join(names[:NAMES_MAX])


def lock_times(rig: Rig) -> Iterator[Figure]:
    with ExitStack() as cleanup:
        path = Path(cleanup.enter_context(tempfile.NamedTemporaryFile(prefix="bench-")).name)
        timer = [f"LD_PRELOAD={rig.build}/bench/libbench_locks.so", f"BENCH_LOCK_TALLIES={path}"]
        instance = rig.start_full(KVROUTE, rig.start_engines(cleanup), cleanup, ["env", *timer])

        measures = {
            kind: partial(held_us, rig, instance, path, rig.timed(Load(32 * KIB, grow=grow)))
            for kind, grow in (("new", False), ("growing", True))
        }
        for kind, rounds in rig.interleave("locks", measures).items():
            callers = Tallies(path).callers
            mutexes = [mutex for mutex in rounds[0] if all(mutex in each for each in rounds)]
            if not mutexes:
                raise BenchmarkError("no mutex was seen to be taken by every request")

            samples: dict[str, list[float]] = {}
            for mutex in sorted(mutexes, key=lambda mutex: -rounds[0][mutex]):
                name = lock_name(rig.build / "kvroute", callers[mutex])
                name += f" at {mutex:#x}" if name in samples else ""
                samples[name] = [each[mutex] for each in rounds]
            goals = tuple(Goal(HELD_US_MAX, subject=name) for name in samples)
            yield Figure(f"Time held for each request, 32 KiB, {kind}", "µs", samples, goals, None)
