"""What a measure found, and its Markdown."""

from dataclasses import dataclass
from statistics import median

from proxies import KVROUTE, NGINX, PEERS
from tables import table, verdict

BETTER_PEER = "the better Rust router"


@dataclass(frozen=True)
class Goal:
    """At most `limit`: times what `against` has, or else in the figure's own unit."""

    limit: float
    against: str | None = None
    subject: str = KVROUTE.name


@dataclass(frozen=True)
class Figure:
    title: str
    unit: str
    samples: dict[str, list[float]]  # By name, one for each round.
    goals: tuple[Goal, ...] = ()
    baseline: str | None = NGINX.name


def summary(values: list[float], unit: str, decimals: int | None = None) -> str:
    if decimals is None:
        size = abs(median(values))
        decimals = 0 if size >= 100 else 1 if size >= 10 else 2
    middle, low, high = (f"{pick(values):,.{decimals}f}" for pick in (median, min, max))
    return f"{middle}{unit}" + (f" ({low} to {high})" if len(values) > 1 else "")


def resolve(figure: Figure, name: str | None) -> str | None:
    """None if it was not measured."""
    if name == BETTER_PEER:
        peers = [peer.name for peer in PEERS if peer.name in figure.samples]
        return min(peers, key=lambda peer: median(figure.samples[peer]), default=None)
    return name if name in figure.samples else None


def ratios(figure: Figure, name: str, against: str) -> list[float]:
    """Taken round by round: the machine's speed drifts less within a round than between two."""
    pairs = zip(figure.samples[name], figure.samples[against], strict=True)
    return [own / base if base > 0 else float("inf") for own, base in pairs]


def judge(figure: Figure, goal: Goal) -> str | None:
    if goal.against is None:
        met = median(figure.samples[goal.subject]) <= goal.limit
        return verdict(f"at most {goal.limit:g} {figure.unit}", met)

    against = resolve(figure, goal.against)
    if not against:
        return None
    found = ratios(figure, goal.subject, against)
    words = f"at most {goal.limit:g}x"
    if against != figure.baseline:
        words = f"{summary(found, f'x {against}', 2)}, {words}"
    return verdict(words, median(found) <= goal.limit)


def row(figure: Figure, name: str) -> list[str]:
    against = resolve(figure, figure.baseline)
    ratio = ""
    if against and against != name:
        ratio = summary(ratios(figure, name, against), f"x {against}", 2)
    verdicts = [judge(figure, goal) for goal in figure.goals if goal.subject == name]
    value = summary(figure.samples[name], f" {figure.unit}")
    return [name, value, ratio, "; ".join(filter(None, verdicts))]


def render(figures: list[Figure]) -> str:
    rows = [
        ["" if position else figure.title, *row(figure, name)]
        for figure in figures
        for position, name in enumerate(figure.samples)
    ]
    return table(["Measure", "Of", "Median (range)", "Ratio", "Goal"], rows)
