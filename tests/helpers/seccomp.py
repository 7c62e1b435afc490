"""Runs code in a child process, under seccomp rules like those that systemd makes of a unit.

It covers RestrictAddressFamilies, SystemCallFilter and MemoryDenyWriteExecute. It does not cover
the settings that work by mounts or by changing the user.
"""

import ctypes
import errno
import json
import mmap
import os
import socket
import subprocess
import sys
from functools import cache

_ALLOW, _ERRNO = 0x7FFF0000, 0x00050000
_EQUAL, _MASKED_EQUAL = 4, 7
_FAMILIES = range(64)


def run(unit, analyze, *command):
    """`unit` is a unit's text, and `analyze` is the program systemd-analyze."""

    def setting(name):
        lines = (line.partition("=") for line in unit.splitlines())
        return [value for key, _, value in lines if key == name]

    calls = _expand(analyze, "@default")
    for value in setting("SystemCallFilter"):
        named = frozenset().union(*(_expand(analyze, each) for each in value.lstrip("~").split()))
        calls = calls - named if value.startswith("~") else calls | named
    names = " ".join(setting("RestrictAddressFamilies")).split()
    rules = {
        "calls": sorted(calls),
        "families": [getattr(socket, name) for name in names],
        "deny_write_execute": setting("MemoryDenyWriteExecute") == ["yes"],
    }
    words = [sys.executable, "-P", __file__, json.dumps(rules), *command]
    return subprocess.run(words, capture_output=True, text=True, check=False)


@cache
def _expand(analyze, name):
    if not name.startswith("@"):
        return frozenset([name])
    printed = subprocess.check_output([analyze, "syscall-filter", name], text=True)
    members = (line.strip() for line in printed.splitlines()[1:])
    return frozenset().union(*(_expand(analyze, each) for each in members if each[:1] not in "#"))


class _Comparison(ctypes.Structure):
    _fields_ = (
        ("argument", ctypes.c_uint),
        ("operator", ctypes.c_int),
        ("first", ctypes.c_uint64),
        ("second", ctypes.c_uint64),
    )


def _load(default, rules):
    """Each rule is an action, a system call's name, and any comparisons of its arguments."""
    seccomp = ctypes.CDLL("libseccomp.so.2")
    seccomp.seccomp_init.restype = ctypes.c_void_p
    context = ctypes.c_void_p(seccomp.seccomp_init(default))
    for action, name, *tests in rules:
        # The sets also name the calls of other architectures.
        if (number := seccomp.seccomp_syscall_resolve_name(name.encode())) >= 0:
            array = (_Comparison * len(tests))(*tests)
            assert seccomp.seccomp_rule_add_array(context, action, number, len(tests), array) == 0
    assert seccomp.seccomp_load(context) == 0


def _confine(calls, families, deny_write_execute):
    forbidden, no_family = _ERRNO | errno.EPERM, _ERRNO | errno.EAFNOSUPPORT
    rules = [(no_family, "socket", (0, _EQUAL, x, 0)) for x in _FAMILIES if x not in families]
    if deny_write_execute:
        execute, both = mmap.PROT_EXEC, mmap.PROT_EXEC | mmap.PROT_WRITE
        rules.append((forbidden, "mmap", (2, _MASKED_EQUAL, both, both)))
        rules.append((forbidden, "mprotect", (2, _MASKED_EQUAL, execute, execute)))
    _load(_ALLOW, rules)
    _load(forbidden, [(_ALLOW, name) for name in calls])


if __name__ == "__main__":
    _confine(**json.loads(sys.argv[1]))
    os.execv(sys.argv[2], sys.argv[2:])
