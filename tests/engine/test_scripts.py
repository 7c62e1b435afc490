"""Redis reports a name that a script lacks only when the line runs, after earlier writes."""

import re
from importlib import resources

import pytest

from autoscaler.store import connection

FILES = {
    path.name.removesuffix(".lua"): path.read_text()
    for path in (resources.files("autoscaler.store") / "lua").iterdir()
}
INCLUDES = [name for name, text in FILES.items() if text.startswith("-- Precedes")]


def used(text):
    code = re.sub(r"--.*|'[^'\n]*'", "", text)
    return set(re.findall(r"(?<![.\w])\w+", code))


def defined(text):
    return set(
        re.findall(r"\w+", " ".join(re.findall(r"(?m)^local (?:function )?([\w, ]+)", text)))
    )


@pytest.mark.parametrize("name", sorted(FILES))
def test_a_file_follows_those_whose_names_it_uses_and_no_others(name):
    text = FILES[name]
    needed = {other for other in INCLUDES if defined(FILES[other]) & used(text) - defined(text)}
    named = set(re.findall(r"\w+", "".join(connection._USES.findall(text))))
    assert named == needed - {"common"}
    script, _ = connection._script(name)
    for other in needed:
        assert script.count(FILES[other]) == 1
        assert script.index(FILES[other]) < script.index(text)
