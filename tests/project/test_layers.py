"""Each folder under src/ includes only what lies beneath it."""

import re
from graphlib import TopologicalSorter

from harness.router import REPOSITORY

SOURCE = REPOSITORY / "src"
SUPPORT = {"config", "metrics"}

# A folder may also use whatever these use.
USES = {
    "base": set(),
    "config": {"base"},
    "metrics": {"base"},
    "net": SUPPORT,
    "wire": {"base"},
    "http": {"net"},
    "tracing": {"http"},
    "access": {"http"},
    "key": SUPPORT,
    "api": {"key"},
    "fleet": SUPPORT,
    "cache": {"key"},
    "policy": {"key"},
    "placement": {"fleet", "cache", "policy"},
    "scheduler": {"placement"},
    "tenants": {"access", "scheduler"},
    "proxy": {"tracing", "api", "tenants"},
    "control": {"placement"},
    "monitor": {"control", "http"},
    "discovery": {"monitor", "wire"},
    "replicas": {"discovery", "tenants"},
    "feeds": {"replicas"},
    "batch": {"proxy"},
    "admin": {"batch", "replicas"},
    "sim": {"http", "api", "scheduler"},
    "app": {"admin", "feeds", "sim"},
}


def allowed(folder):
    return {folder}.union(*map(allowed, USES[folder]))


def includes():
    files = [path for path in SOURCE.rglob("*") if path.is_file()]
    assert files
    return {
        str(path.relative_to(SOURCE)): re.findall(r'#include "(.+)"', path.read_text())
        for path in files
    }


def test_includes_point_downwards():
    strays = [
        (name, header)
        for name, headers in includes().items()
        for header in headers
        if header.split("/")[0] not in allowed(name.split("/")[0])
    ]
    assert strays == []


def test_includes_form_no_cycle():
    graph = includes()
    assert set(TopologicalSorter(graph).static_order()) == set(graph)
    assert set(TopologicalSorter(USES).static_order()) == set(USES)


def test_only_config_reads_the_dialect_or_which_options_were_given():
    """Other code reads a setting from config/derived.c, which says what the router does."""
    private = re.compile(r"(?:\.|->)(?:dialect|given|origins)\b|\bDIALECT_")
    readers = {
        path.relative_to(SOURCE)
        for path in SOURCE.rglob("*.[ch]")
        if private.search(path.read_text())
    }
    assert {path.parts[0] for path in readers} == {"config"}, sorted(readers)


def test_only_placement_takes_the_placement_lock():
    lockers = {
        path.relative_to(SOURCE).parts[0]
        for path in SOURCE.rglob("*.[ch]")
        if re.search(r"lease_table(?:\.|->)lock\b", path.read_text())
    }
    assert lockers == {"placement"}
