"""Reading Prometheus's text format."""

import re
from collections import Counter
from typing import NamedTuple

LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\["\\n])*)",?')
SAMPLE = re.compile(rf"(?P<name>[\w:]+)(?:\{{(?P<labels>(?:{LABEL.pattern})*)\}})? (?P<value>\S+)")


class Sample(NamedTuple):
    name: str
    labels: dict
    value: float


class Metrics:
    """One scrape. Look-ups take any subset of a series' labels."""

    def __init__(self, text):
        self.text = text
        self.samples = [_parse(line) for line in text.splitlines() if line and line[0] != "#"]

    def select(self, name, **labels):
        return [s for s in self.samples if s.name == name and labels.items() <= s.labels.items()]

    def total(self, name, **labels):
        """The sum over matching series; 0 if there is none, as for a counter that never moved."""
        return sum(sample.value for sample in self.select(name, **labels))

    def value(self, name, **labels):
        """Like `total`, but None if there is no such series."""
        return self.total(name, **labels) if self.select(name, **labels) else None

    def decisions(self):
        """The routing decisions made so far, counted by "algorithm/decision/reason"."""
        samples = self.select("vllm:routing_decisions_total")
        triple = "{algorithm}/{decision}/{reason}"
        return +Counter({triple.format(**sample.labels): sample.value for sample in samples})


def _parse(line):
    match = SAMPLE.fullmatch(line)
    assert match, f"not a sample: {line!r}"
    labels = {name: _unescape(value) for name, value in LABEL.findall(match["labels"] or "")}
    return Sample(match["name"], labels, float(match["value"]))


def _unescape(value):
    return re.sub(r"\\(.)", lambda escape: "\n" if escape[1] == "n" else escape[1], value)
