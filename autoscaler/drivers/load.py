"""Builds the configured drivers."""

from autoscaler import plugins
from autoscaler.config.section import Section
from autoscaler.config.settings import Settings
from autoscaler.drivers.base import Driver


def load_drivers(settings: Settings) -> dict[str, Driver]:
    """The drivers by the names that fleet files use. Raises ConfigError."""
    types = plugins.installed("drivers")
    drivers = {}
    for name, driver_type in settings.drivers.items():
        title = f"driver:{name}"
        section = settings.sections.get(title, Section("the configuration", title))
        if driver_type not in types:
            raise section.error("type", f"must be an installed one: {', '.join(sorted(types))}")
        drivers[name] = section.read(types[driver_type], also=["type"])
    return drivers
