"""Checks that each file, class and function which the manual names exists."""

import ast
import builtins
import configparser
import pkgutil
import re

import pytest

from tests.docs.pages import PAGES, ROOT, blocks, links, name_of, prose, quoted, read, rows

each_page = pytest.mark.parametrize("page", PAGES, ids=name_of)

FILES = [path for top in ("autoscaler", "etc", "tests") for path in (ROOT / top).rglob("*.*")]
# These are spelt like classes or functions, and belong to other programs.
FOREIGN = {
    *("AutoscalerClusterUnsafe", "AutoscalerClusterWarning", "rate", "sum"),
    *("DatasourceError", "DatasourceNoData", "Error", "MissingSeries", "NoData"),
    *("Expect", "Infinity", "Link", "Location", "NaN", "RestrictAddressFamilies", "WatchdogSec"),
}
# These are spelt like modules, and are files, queues, topics, events or entry-point groups.
NOT_MODULES = r"autoscaler\.(conf|service|alarms|rpc|outcomes.*|action\.end|filters)"
# The reader is told to write this file.
READERS_OWN = {"test_nodes.py"}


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


def defined_in(path):
    return set(definitions(ast.parse(path.read_text()).body))


@pytest.fixture(scope="module")
def known():
    """Returns every definition's name, with and without its class."""
    folders = ROOT / "autoscaler", ROOT / "tests/helpers"
    paths = [ROOT / "tests/conftest.py", *(path for top in folders for path in top.rglob("*.py"))]
    names = {name for path in paths for name in defined_in(path)}
    return names | {name.rpartition(".")[2] for name in names} | set(dir(builtins))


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
    bare = set(re.findall(r"`(\w+\.(?:py|lua))`", prose(text)))
    assert bare - {path.name for path in FILES} - READERS_OWN == set()


@each_page
def test_a_name_that_links_to_a_source_file_is_defined_there(page):
    """The text of such a link is the file's path or a definition's name, in backticks."""
    wrong = [
        f"{name} is not in {path}"
        for text, path, _ in links(page)
        if path.suffix == ".py"
        for name in quoted(text)
        if not str(path).endswith(f"/{name}") and name not in defined_in(path)
    ]
    assert wrong == []


@each_page
def test_a_definition_that_is_said_to_be_in_a_file_is_there(page):
    """Covers each phrase of the form "`Name` in `path.py`"."""
    for name, path in re.findall(r"`([\w.]+)`\s+in\s+`(\w+/[\w/]+\.py)`", page.read_text()):
        file = ROOT / path if (ROOT / path).exists() else ROOT / "autoscaler" / path
        assert name in defined_in(file), path


@each_page
def test_whatever_is_spelt_like_a_class_or_a_call_is_defined(page, known):
    text = prose(page.read_text())
    classes = re.findall(r"`([A-Z][a-z]\w*(?:\.\w+)?)[`(]", text)
    calls = re.findall(r"`(\w+)\(", text)
    assert {*classes, *calls} - known - FOREIGN == set()


@each_page
def test_dotted_names_can_be_imported(page):
    for name in re.findall(r"`(autoscaler(?:\.\w+)+)`", page.read_text()):
        if not re.fullmatch(NOT_MODULES, name):
            assert pkgutil.resolve_name(name)


def test_the_layout_has_the_layers_that_are_enforced():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    layers = setup["importlinter:contract:layers"]["layers"].strip().splitlines()
    listed = [quoted(row[0]) for row in rows(read("CONTRIBUTING.md"), "Package")]
    assert listed == [layer.split(" | ") for layer in layers]


def test_every_tox_environment_is_listed():
    named = re.findall(r"(?m)^\[testenv:(\w+)\]", (ROOT / "tox.ini").read_text())
    listed = {name for row in rows(read("CONTRIBUTING.md"), "`tox -e`") for name in quoted(row[0])}
    assert {"py", *named} - listed == set()
