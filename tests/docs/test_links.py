"""Checks that each link in the manual, and each mention of one of its pages, leads somewhere."""

import re

import pytest

from tests.docs.pages import DOCS, PAGES, ROOT, links, name_of, prose

each_page = pytest.mark.parametrize("page", PAGES, ids=name_of)


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.+)$", prose(page.read_text()))
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@each_page
def test_links_and_anchors_resolve(page):
    broken = [
        f"{text} -> {path}#{anchor}"
        for text, path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


def test_the_index_leads_to_every_page():
    index = DOCS / "README.md"
    reached = {path for _, path, _ in links(index)} | {index, ROOT / "README.md"}
    assert {page.resolve() for page in PAGES} - {path.resolve() for path in reached} == set()


def test_pages_that_the_source_and_the_samples_name_exist():
    suffixes = ".py", ".lua", ".yml", ".yaml", ".json", ".conf", ".cfg", ".service"
    files = [path for top in ("autoscaler", "etc") for path in (ROOT / top).rglob("*")]
    named = {
        page
        for path in files
        if path.suffix in suffixes
        for page in re.findall(r"\bdocs/[\w/-]+\.md", path.read_text())
    }
    assert named
    assert {page for page in named if not (ROOT / page).exists()} == set()
