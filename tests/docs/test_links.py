"""Checks that whatever the manual points at exists: pages, headings, files and definitions."""

import ast
import re

import pytest

from tests.docs.pages import DOCS, PAGES, ROOT, blocks, name_of, prose, quoted

each_page = pytest.mark.parametrize("page", PAGES, ids=name_of)


def links(page):
    """Yields the text, file and anchor of each link that stays in the repository."""
    pattern = r"\[((?:[^\[\]]|\[[^\]]*\])*)\]\(([^)\s]+)\)"
    for text, target in re.findall(pattern, prose(page.read_text())):
        if not target.startswith("https://"):
            path, _, anchor = target.partition("#")
            yield text, (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.+)$", prose(page.read_text()))
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def definitions(body, prefix=""):
    """Yields the dotted name of each class, function and constant."""
    for node in body:
        if isinstance(node, ast.ClassDef):
            yield from definitions(node.body, f"{prefix}{node.name}.")
        if isinstance(node, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            yield prefix + node.name
        elif isinstance(node, ast.Assign):
            yield from (prefix + ast.unparse(each) for each in node.targets)
        elif isinstance(node, ast.AnnAssign):
            yield prefix + ast.unparse(node.target)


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


@each_page
def test_named_files_exist(page):
    """A path starts at the repository's root, or else in the package."""
    text = page.read_text()
    code = "\n".join([*quoted(prose(text)), *(content for _, content in blocks(text))])
    rooted = re.findall(r"(?<![\w/.-])(?:autoscaler|docs|etc|tests|tools)/[\w./@*-]*", code)
    inner = re.findall(r"(?<![\w/.$-])[\w/]+/[\w*]+\.(?:py|lua)\b", code)
    missing = [
        path
        for path in rooted + inner
        if not any(any(start.glob(path.rstrip("./"))) for start in (ROOT, ROOT / "autoscaler"))
    ]
    assert missing == []


@each_page
def test_a_name_that_links_to_a_source_file_is_defined_there(page):
    """The text of such a link is the file's path or a definition's name, in backticks."""
    wrong = [
        f"{name} is not in {path}"
        for text, path, _ in links(page)
        if path.suffix == ".py"
        for name in quoted(text)
        if not str(path).endswith(f"/{name}")
        and name not in definitions(ast.parse(path.read_text()).body)
    ]
    assert wrong == []


@each_page
def test_a_definition_that_is_said_to_be_in_a_file_is_there(page):
    """Covers each phrase of the form "`Name` in `path.py`"."""
    for name, path in re.findall(r"`([\w.]+)`\s+in\s+`(\w+/[\w/]+\.py)`", page.read_text()):
        file = ROOT / path if (ROOT / path).exists() else ROOT / "autoscaler" / path
        assert name in definitions(ast.parse(file.read_text()).body), path
