"""Checks the commands, flags and routes in the manual against the real ones."""

import re

import click
import pytest

from autoscaler.cli.main import main
from tests.docs.pages import PAGES, blocks, name_of, prose, quoted, read, rows, section

PAGE = read("reference/commands.md")
# The commands that take every flag of the table "Scaling by hand" that does not exclude them.
BY_HAND = "scale-out", "scale-in", "resize"


COMMANDS = {
    f"{name} {inner}".strip(): each
    for name, outer in main.commands.items()
    for inner, each in getattr(outer, "commands", {"": outer}).items()
}


def command_in(usage):
    """Returns the command that a line starts with, which has two words if it is in a group."""
    words = usage.split()
    return " ".join(words[: 1 + isinstance(main.commands[words[0]], click.Group)])


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", text))


def flags_of(command):
    options = (each for each in command.params if isinstance(each, click.Option))
    return {flag for option in options for flag in option.opts}


def documented_flags():
    """Returns each command of the reference, with all the flags that it is said to take."""
    flags = {
        command_in(usage): flags_in(usage)
        for row in rows(section(PAGE, "Commands"), "Command")
        for usage in quoted(row[0])
    }
    by_hand = section(PAGE, "Scaling by hand")
    for options, effect in rows(by_hand, "Option"):
        only = set(re.findall(r"For `(\S+)`", effect) or BY_HAND)
        for name in only - set(re.findall(r"Not for `(\S+)`", effect)):
            flags[name] |= flags_in(options)
    (shared,) = re.findall(r"(?s)`replace` and `drain` take (.*?) too", by_hand)
    for name in "replace", "drain":
        flags[name] |= flags_in(shared)
    flags["simulate"] |= flags_in(read("reference/simulation.md")) - flags_of(main)
    for row in rows(section(PAGE, "JSON"), "Command"):
        for name in flags.keys() & quoted(row[0]):
            flags[name].add("--json")
    return flags


def test_the_reference_has_each_command_with_exactly_its_flags():
    assert documented_flags() == {name: flags_of(each) for name, each in COMMANDS.items()}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_examples_use_real_commands_and_flags(page):
    text = page.read_text()
    shell = [content for language, content in blocks(text) if language in ("sh", "console")]
    code = "\n".join([*shell, *quoted(prose(text))]).replace("\\\n", " ")
    pattern = r"(?m)(?:^|^\$ |\$\()autoscaler ([a-z][a-z-]*)([^#|)\n]*)"
    for name, rest in re.findall(pattern, code):
        assert flags_in(rest) <= flags_of(COMMANDS[command_in(name + rest)]) | {"--help"}, (
            name + rest
        )


def test_the_flags_before_a_command_are_listed():
    (_, usage), *_ = blocks(PAGE)
    assert flags_in(usage) == flags_of(main) - {"--version"}
