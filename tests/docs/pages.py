"""Reads the manual's pages: their sections, tables and blocks of code."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]

_BLOCK = re.compile(r"(?ms)^ *```(\w*)\n(.*?)^ *```$")


def name_of(page):
    return str(page.relative_to(ROOT))


def read(name):
    return (DOCS / name).read_text()


def blocks(text):
    """Returns the language and the content of each block of code."""
    return _BLOCK.findall(text)


def prose(text):
    return _BLOCK.sub("", text)


def section(text, heading):
    """Returns the prose from a heading to the next one of any level."""
    (found,) = re.findall(rf"(?ms)^#+ {re.escape(heading)}\n(.*?)(?=^#+ |\Z)", prose(text))
    return found


def tables(text, first_column):
    """Returns the cells, row by row, of each table whose first column has this title."""
    found = []
    for table in re.findall(r"(?m)(?:^\|.*\n)+", prose(text)):
        titles, _, *body = (
            [cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]]
            for line in table.splitlines()
        )
        if titles[0] == first_column:
            found.append(body)
    assert found, f"no table starts with {first_column}"
    return found


def rows(text, first_column):
    return [row for table in tables(text, first_column) for row in table]


def quoted(text):
    """Returns all that stands between backticks."""
    return re.findall(r"`([^`]+)`", text)


def links(page):
    """Yields the text, file and anchor of each link that stays in the repository."""
    pattern = r"\[((?:[^\[\]]|\[[^\]]*\])*)\]\(([^)\s]+)\)"
    for text, target in re.findall(pattern, prose(page.read_text())):
        if not target.startswith("https://"):
            path, _, anchor = target.partition("#")
            yield text, (page.parent / path).resolve() if path else page, anchor
