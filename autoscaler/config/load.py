"""Turns the configuration file into settings."""

import re
from collections.abc import Mapping
from pathlib import Path

from autoscaler.config.ini import read_sections
from autoscaler.config.locate import SYSTEM_FILE, default_state_dir, find_file
from autoscaler.config.section import Section
from autoscaler.config.settings import (
    ApiSettings,
    Receiver,
    RedisSettings,
    SecretFile,
    Settings,
    WorkerSettings,
)
from autoscaler.model.errors import ConfigError
from autoscaler.model.placement import PoolNames

# The class that reads each section, by the attribute of Settings that it fills.
SECTIONS: dict[str, tuple[str, type]] = {
    "redis": ("redis", RedisSettings),
    "worker": ("worker", WorkerSettings),
    "api": ("api", ApiSettings),
    "pools": ("blazar:physical:host", PoolNames),
}
# Spelt out because importing oslo.messaging to ask would slow every command down.
OSLO_MESSAGING_OPTIONS = (
    "control_exchange",
    "executor_thread_pool_size",
    "rpc_ping_enabled",
    "rpc_response_timeout",
    "rpc_thread_pool_size",
)
_OPEN_SECTION = re.compile(
    r"(driver|hook|source|secret|notify):[A-Za-z0-9._-]{1,63}|oslo_messaging_\w+"
)


def load_settings(path: Path | None) -> Settings:
    """Reads `path`, or else the file from the usual places. Raises ConfigError."""
    if not (path := path or find_file()):
        raise ConfigError(
            f"no configuration at {SYSTEM_FILE} or {default_state_dir() / 'autoscaler.conf'}: "
            "give --config-file, set AUTOSCALER_CONFIG, or start `autoscaler standalone`"
        )
    sections = read_sections(path)
    fixed = ["DEFAULT", *(name for name, _ in SECTIONS.values())]
    for name in sections:
        if name not in fixed and not _OPEN_SECTION.fullmatch(name):
            raise ConfigError(
                f"{path}: [{name}] is no section; there are {', '.join(fixed)}, oslo_messaging_* "
                "and driver:NAME, hook:NAME, source:NAME, secret:NAME or notify:NAME, "
                "with a NAME of up to 63 letters, digits, '.', '_' and '-'"
            )
    sections = {name: Section(str(path), name) for name in fixed} | sections
    return sections["DEFAULT"].read(
        Settings,
        also=OSLO_MESSAGING_OPTIONS,
        drivers=_driver_types(sections),
        receivers={name: it.read(Receiver) for name, it in _named(sections, "notify").items()},
        secrets={name: it.read(SecretFile) for name, it in _named(sections, "secret").items()},
        sections=sections,
        **{attribute: sections[name].read(cls) for attribute, (name, cls) in SECTIONS.items()},
    )


def _named(sections: Mapping[str, Section], kind: str) -> dict[str, Section]:
    """Returns each `[KIND:NAME]` section by its name."""
    return {
        title.removeprefix(f"{kind}:"): section
        for title, section in sections.items()
        if title.startswith(f"{kind}:")
    }


def _driver_types(sections: Mapping[str, Section]) -> dict[str, str]:
    types = {"noop": "noop"}
    for name, section in _named(sections, "driver").items():
        if not (driver_type := section.get("type")):
            raise section.error("type", "is required: a driver type, such as exec or process")
        if types.setdefault(name, driver_type.lower()) != driver_type.lower():
            raise section.error("type", "must be noop under this name; give the driver another")
    return types
