"""The benchmark's command line, which is the same before every kind of engine."""

import argparse
from pathlib import Path

from downloads import REPOSITORY
from looping.engines import EngineModel
from looping.loop import Window
from looping.runs import ROUTERS, Setting, calibrated
from replaying.entrants import add_entrant_arguments, choose_entrants
from replaying.runs import Entrant


def parse_arguments(description: str, **defaults: float) -> tuple[Setting, list[Entrant]]:
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add_entrant_arguments(parser, ROUTERS)
    add("--agents", type=int, default=96, help="(default: %(default)s)")
    add("--engines", type=int, default=4, help="(default: %(default)s)")
    add("--kv-tokens", type=int, default=500_000, help="of each engine (default: %(default)s)")
    add("--warmup", type=float, default=600, help="in the model's seconds (default: %(default)s)")
    add("--duration", type=float, default=1800, help="with the warm-up (default: %(default)s)")
    add(
        "--time-scale",
        type=float,
        default=20,
        help="how much faster than life (default: %(default)s)",
    )
    add(
        "--shrink",
        type=int,
        default=8,
        choices=[1, 2, 4, 8, 16],
        help="divides prompts, replies and caches, to save CPU time (default: %(default)s)",
    )
    add("--seed", type=int, default=1, help="of the conversations' lengths (default: %(default)s)")
    add("--trace", type=Path, help="recorded conversations to play instead, which do not shrink")
    add("--build", type=Path, default=REPOSITORY / "build", help="holds kvroute (default: build/)")

    parser.set_defaults(**defaults)
    arguments = parser.parse_args()
    for name in ("agents", "engines", "kv_tokens", "warmup", "time_scale"):
        if not getattr(arguments, name) > 0:
            parser.error(f"--{name.replace('_', '-')} must be above zero")
    if not arguments.duration > arguments.warmup:
        parser.error("--duration includes --warmup, and so must be longer")

    shrink = 1 if arguments.trace else arguments.shrink
    engines = EngineModel(arguments.engines, shrink, arguments.time_scale, arguments.kv_tokens)
    window = Window(arguments.warmup, arguments.duration)
    setting = Setting(
        arguments.build.resolve(),
        engines,
        arguments.agents,
        window,
        arguments.seed,
        arguments.trace,
    )
    routers = {name: calibrated(proxy, engines) for name, proxy in ROUTERS.items()}
    return setting, choose_entrants(arguments, routers)
