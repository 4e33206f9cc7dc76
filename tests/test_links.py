"""The links between the pages of the manual."""

import re

import pytest

from tests.support.scripts import ROOT

PAGES = [
    "README.md",
    "CONTRIBUTING.md",
    "CHANGELOG.md",
    *sorted(f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md")),
]
IN_THE_SDIST = (
    "README.md",
    "LICENSE",
    "CONTRIBUTING.md",
    "CHANGELOG.md",
    "compat/support.md",
    "docs/",
    "examples/",
)


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.S)


def anchors_of(page):
    """The anchor of each heading, as GitHub makes it."""
    headings = re.findall(r"^#+ (.*)$", prose_of(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(link, page):
    path, _, anchor = link.partition("#")
    target = (page.parent / path if path else page).resolve()
    is_shipped = target.relative_to(ROOT.resolve()).as_posix().startswith(IN_THE_SDIST)
    return is_shipped and target.exists() and (not anchor or anchor in anchors_of(target))


@pytest.mark.parametrize("name", PAGES)
def test_each_relative_link_resolves_in_the_source_distribution(name):
    page = ROOT / name
    links = re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose_of(page))
    assert [link for link in links if not resolves(link, page)] == []
