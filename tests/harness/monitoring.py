"""The queries of the dashboard and the alert rules under deploy/."""

import json

import yaml

from .router import REPOSITORY

DASHBOARD = REPOSITORY / "deploy" / "grafana-dashboard.json"
ALERTS = REPOSITORY / "deploy" / "alerts.yaml"


def panel_queries():
    """Pairs of a panel's title and one of its queries, with Grafana's variables still in it."""
    panels = json.loads(DASHBOARD.read_text())["panels"]
    return [(p["title"], target["expr"]) for p in panels for target in p.get("targets", [])]


def alert_queries():
    (group,) = yaml.safe_load(ALERTS.read_text())["groups"]
    return [(rule["alert"], rule["expr"]) for rule in group["rules"]]
