"""Prints the sections of a configuration that sets every option of the release.

It runs only on the release, whose internal modules it reads. Its argument is a HOST:PORT.
"""

import json
import sys
from contextlib import suppress


def value_for(syntax, address):
    urls = (f"{scheme}://{address}" for scheme in ("rabbit", "redis", "http"))
    for text in ("1", "/srv", address, *urls):
        with suppress(ValueError):
            if syntax.parse(text) is not None:
                return text
    raise ValueError(f"no sample is {syntax.allowed}")


def sections(address):
    from autoscaler.drivers.hook import Hook
    from autoscaler.drivers.source import Source

    from autoscaler.config.load import OSLO_MESSAGING_OPTIONS, SECTIONS
    from autoscaler.config.section import options_of
    from autoscaler.config.settings import Settings
    from autoscaler.plugins import installed

    def every(cls, *but):
        return {name: value_for(syntax, address) for name, syntax in options_of(cls, but).items()}

    general = every(Settings, "conf", "drivers", "sections", *SECTIONS)
    return {
        "DEFAULT": general | dict.fromkeys(OSLO_MESSAGING_OPTIONS, "1"),
        **{name: every(cls) for name, cls in SECTIONS.values()},
        **{f"driver:{n}": {"type": n} | every(cls) for n, cls in installed("drivers").items()},
        "hook:command": every(Hook, "url"),
        "hook:url": every(Hook, "command"),
        "source:prom": every(Source),
    }


if __name__ == "__main__":
    print(json.dumps(sections(sys.argv[1])))
