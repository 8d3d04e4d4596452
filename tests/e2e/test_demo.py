"""`kvroute demo`: the real router before simulated engines."""

import re

from harness import run_kvroute

DEMO_SECS = 60


def test_the_comparison_shows_more_hits_than_round_robin():
    result = run_kvroute("demo", "--once", "--host", "127.0.0.1", "--port", 0, timeout=DEMO_SECS)
    assert result.returncode == 0, result.stderr
    assert "simulated" in result.stdout
    rates = dict(re.findall(r"^\s*(least_delay|roundrobin)\s+(\d+)%", result.stdout, re.MULTILINE))
    assert 0 <= int(rates["roundrobin"]) < int(rates["least_delay"]) <= 100
