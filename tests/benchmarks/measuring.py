"""Taking both sides of a ratio in turns, and the fleet that they are measured on."""

import ctypes
import random
import statistics
import time
from typing import NamedTuple


class Row(NamedTuple):
    what: str
    ours: float
    theirs: float
    unit: str
    # "faster" is theirs over ours, at least. "most" and "least" bound ours over theirs.
    # With no kind, it has no target.
    kind: str = ""
    target: float = 0

    def __str__(self):
        ratio = self.theirs / self.ours if self.kind == "faster" else self.ours / self.theirs
        met = ratio <= self.target if self.kind == "most" else ratio >= self.target
        goal = (
            f"{self.target:,g}x faster"
            if self.kind == "faster"
            else f"at {self.kind} {self.target:g}x"
        )
        figures = (f"{_short(each)} {self.unit}" for each in (self.ours, self.theirs))
        verdict = (goal, "yes" if met else "**no**") if self.kind else ("none", "")
        cells = self.what, *figures, f"{_short(ratio)}x", *verdict
        return f"| {' | '.join(cells)} |"


HEADER = (
    "| Measured | Ours | Against | Ratio | Target | Met |\n| --- | ---: | ---: | ---: | --- | --- |"
)


def _short(number):
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def in_turns(rounds, *sides):
    """The median of what each side returns."""
    samples = [[side() for side in sides] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*samples, strict=True)]


def cpu_seconds(pid):
    """Another process's CPU time. psutil counts it in ticks of 10 ms, and a scrape takes one."""
    clock = ctypes.c_int()
    assert ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)) == 0
    return time.clock_gettime(clock.value)


def timed(operation, repeats=1, clock=time.process_time):
    """A side that returns the milliseconds of one operation."""

    def side():
        start = clock()
        for _ in range(repeats):
            operation()
        return (clock() - start) * 1000 / repeats

    return side


SPECS = {
    "capabilities:cpu_info:vendor": "s== Intel",
    "capabilities:cpu_info:features": "<all-in> avx2 aes",
    "capabilities:nic_gbps": ">= 25",
}
PROFILE = {"driver": "noop", "resources": {"vcpus": 2, "memory_mb": 4096}, "extra_specs": SPECS}


def inventory(count):
    """Twenty kinds of hardware. A tenth of the hosts are reserved, and a tenth run VMware."""
    chance, hosts = random.Random(7), []
    for number in range(count):
        kind = chance.randrange(20)
        cpu = {
            "vendor": "Intel" if kind % 4 else "AMD",
            "model": f"m{kind}",
            "features": ["aes", "vmx", "avx2"][: 3 if kind % 5 != 1 else 2],
        }
        hosts.append(
            {
                "name": f"host-{number:06d}",
                "hypervisor": "kvm" if chance.random() > 0.1 else "vmware",
                "capabilities": {"cpu_info": cpu, "nic_gbps": 25 if kind % 7 != 2 else 10},
                "resources": {"vcpus": 128, "memory_mb": 524288},
            }
        )
    reserved = [host["name"] for host in hosts if chance.random() < 0.1]
    return {"hosts": hosts, "aggregates": [{"name": "freepool", "hosts": reserved}]}
