"""Reads what a driver's, hook's or source's section grants to projects' admins."""

from dataclasses import dataclass

from autoscaler.config.options import Phrases
from autoscaler.config.section import Section, options_of


@dataclass(frozen=True)
class Grant:
    # The projects whose tokens may name the section in a fleet.
    projects: Phrases = ()


@dataclass(frozen=True)
class DriverGrant(Grant):
    # The options of a profile that they may change: NAME for any value, or NAME=VALUE.
    project_options: Phrases = ("user_data", "ssh_keys")

    def allows(self, option: str, value: object) -> bool:
        """Says whether an option may be given this value. None stands for leaving it out."""
        plain = isinstance(value, str | int | float)
        spelt = str(value).lower() if isinstance(value, bool) else str(value)
        for each in self.project_options:
            name, limited, allowed = (part.strip() for part in each.partition("="))
            if name == option and (not limited or (plain and allowed == spelt)):
                return True
        return False


def read_grant(section: Section) -> Grant:
    """Reads a section's grant, and leaves its other options to the back end."""
    kind = DriverGrant if section.name.startswith("driver:") else Grant
    return section.read(kind, also=[entry.option for entry in section.entries])


def grant_options(section: Section) -> list[str]:
    return list(options_of(type(read_grant(section))))
