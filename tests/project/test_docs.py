"""The manual agrees with the program."""

import re

import pytest

from harness import run_kvroute
from harness.router import REPOSITORY

PAGES = [*REPOSITORY.glob("*.md"), *(REPOSITORY / "docs").rglob("*.md")]


@pytest.mark.parametrize("topic", ["options", "metrics"])
def test_the_reference_page_is_current(topic):
    page = (REPOSITORY / "docs" / f"{topic}.md").read_text()
    fresh = run_kvroute("reference", topic).stdout
    assert page == fresh, f"run: build/kvroute reference {topic} > docs/{topic}.md"


def test_each_metric_is_the_subject_of_its_description():
    verbs = re.findall(r"^- `\S+` (\S+)", run_kvroute("reference", "metrics").stdout, re.MULTILINE)
    assert set(verbs) == {"counts", "shows", "is", "measures"}


def test_links_between_pages_lead_somewhere():
    links = [
        (page, target)
        for page in PAGES
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    ]
    assert links
    assert [link for link in links if not (link[0].parent / link[1]).exists()] == []


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_to_sections_name_a_heading():
    links = [
        (page.parent / target if target else page, anchor)
        for page in PAGES
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)\)", page.read_text())
    ]
    assert links
    assert [(page.name, anchor) for page, anchor in links if anchor not in anchors_of(page)] == []
