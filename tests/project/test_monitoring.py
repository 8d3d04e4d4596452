"""The dashboard and the alert rules agree with the program, and the rules do what they say."""

import re
import subprocess
from pathlib import Path

import pytest

from harness import run_kvroute
from harness.monitoring import ALERTS, alert_queries, panel_queries

CASES = Path(__file__).with_name("alerts_test.yaml")


@pytest.mark.parametrize("command", [["check", "rules", ALERTS], ["test", "rules", CASES]])
def test_promtool_passes_the_rules(command):
    result = subprocess.run(["promtool", *command], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_every_rule_has_a_case():
    tested = set(re.findall(r"alertname: (\w+)", CASES.read_text()))
    assert tested == {name for name, _ in alert_queries()}


def test_queries_name_only_series_and_labels_that_exist():
    reference = run_kvroute("reference", "metrics").stdout
    rows = re.findall(r"^- `([\w:]+)(\S*)`", reference, re.MULTILINE)
    labels_of = {name: re.findall(r"\w+", labels) for name, labels in rows}

    for title, query in panel_queries() + alert_queries():
        names = re.findall(r"\b(?:kvroute_|vllm:|vllm_router_|process_)\w+", query)
        names = {name.removesuffix("_bucket") for name in names}
        assert names and names <= labels_of.keys(), title

        matched = re.findall(r"(\w+)(?:=|!=|=~)\"", query)
        grouped = re.findall(r"\w+", " ".join(re.findall(r"\b(?:by|on) \((.*?)\)", query)))
        known = {"job", "instance", "le", *(label for n in names for label in labels_of[n])}
        assert {*matched, *grouped} <= known, title
