"""Trying fleet files on a load history."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from autoscaler.cli.base import PATH, Deployment, command, json_option
from autoscaler.cli.output import note, print_rows, say
from autoscaler.model.errors import BadInput

if TYPE_CHECKING:
    from autoscaler.model.fleet import Cluster, Fleet

# Without --capacity, the peak needs so many nodes.
_NODES_AT_PEAK = 8


def _number(name: str, default: float | None, text: str, least: float = 0) -> Callable[[Any], Any]:
    def check(_context: click.Context, _option: click.Parameter, value: float | None) -> object:
        if value is not None and not least <= value <= 1e18:
            raise click.BadParameter(f"must be from {least:g} to 1e18")
        return value

    return click.option(
        name, type=float, default=default, callback=check, show_default=True, metavar="N", help=text
    )


@command("simulate load.csv today.yaml proposed.yaml --capacity 250 --report report.html")
@click.argument("history_file", metavar="HISTORY", type=PATH)
@click.argument("files", metavar="FLEET...", nargs=-1, required=True, type=PATH)
@click.option("--report", type=PATH, metavar="FILE", help="Draw the results into an HTML file.")
@click.option("--cluster", metavar="NAME", help="Needed if a fleet has several.")
@_number(
    "--capacity", None, "The load that a node can serve. Default: an eighth of the peak.", 1e-9
)
@_number("--boot", 120, "Seconds until a new node serves.")
@_number("--high", 80, "Above this for each node, a scale-out alarm fires.")
@_number("--low", 40, "Below this, a scale-in alarm fires.")
@_number("--repeat", 60, "Seconds between repeats of a firing alarm. 0 sends it once.")
@click.option(
    "--per-node",
    type=click.Choice(["percent", "load"]),
    default="percent",
    show_default=True,
    help="What alarms and tracked averages see: percent of capacity, or the load itself.",
)
@click.option(
    "--start", type=click.IntRange(0), metavar="N", help="Default: what the first sample needs."
)
@click.option("--series", metavar="NAME", help="The column or series, if there are several.")
@click.option("--timezone", default="UTC", show_default=True, help="Of times that name none.")
@click.option("--dates", type=click.Choice(["dmy", "mdy"]), help="How to read 01/02/2026.")
@click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark, as in 1,234.")
@json_option
def simulate(
    deployment: Deployment,
    history_file: Path,
    files: tuple[Path, ...],
    report: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Replay a load history against each fleet file, with no server.

    HISTORY is the whole cluster's load, as CSV or as the JSON of a Prometheus range query.
    """
    from zoneinfo import ZoneInfo

    from autoscaler.fleet.load import Context, load_files
    from autoscaler.simulation.history import Spelling, read_history
    from autoscaler.simulation.replay import Model, Replay
    from autoscaler.simulation.report import COLUMNS, describe, render
    from autoscaler.simulation.scoring import baselines, score
    from autoscaler.simulation.world import default_settings

    take = options.pop
    if options["low"] > options["high"]:
        raise BadInput(f"--low, {options['low']:g}, must not be above --high, {options['high']:g}")
    if report and report.resolve() in [path.resolve() for path in (history_file, *files)]:
        raise BadInput(f"the report would overwrite {report}; give it another name")
    try:
        zone = ZoneInfo(take("timezone"))
    except (KeyError, ValueError, OSError):
        raise BadInput("--timezone must be a time zone such as Europe/Berlin") from None
    spelling = Spelling(take("series"), zone, take("dates"), take("decimal"))
    history, wanted = read_history(history_file, spelling), take("cluster")
    model = Model(take("capacity") or history.peak / _NODES_AT_PEAK, **options)
    settings = deployment.settings if deployment.config_file else default_settings()

    replays, names = {}, set()
    for path in files:
        loaded = load_files([path], context=Context(settings.max_nodes_per_cluster, settings.pools))
        cluster = _cluster(path, loaded.fleet, wanted)
        replay = Replay(loaded.fleet, cluster, settings, model)
        replays[str(path)] = replay
        names.add(cluster.name)
        for warning in (*loaded.warnings, *replay.warnings):
            note(f"warning: {path}: {warning}")
    for line in (*describe(history, model, zone), ""):
        (note if as_json else say)(line)
    with _bar(len(replays) * (history.times[-1] - history.times[0])) as advance:
        runs = [replay.run(name, history, advance) for name, replay in replays.items()]
    runs += baselines(history, model.capacity)
    rows = [score(run, history, model.capacity) for run in runs]
    print_rows(rows, COLUMNS, as_json=as_json, empty="")
    if report:
        page = render(", ".join(sorted(names)), runs, history, model, zone)
        try:
            report.write_text(page, "utf-8", "replace")
        except OSError as error:
            raise BadInput(f"{report}: cannot be written: {error.strerror}") from None
        note(f"Wrote {report}.")


def _cluster(path: Path, fleet: "Fleet", name: str | None) -> "Cluster":
    from autoscaler.model.values import shorten

    found = [cluster for cluster in fleet.clusters if name in (None, cluster.name)]
    if len(found) != 1:
        known = shorten(", ".join(cluster.name for cluster in fleet.clusters), 200) or "none"
        raise BadInput(f"{path}: give --cluster one of its clusters; it has: {known}")
    if not fleet.hosts and found[0].profile.placement == "filters":
        raise BadInput(f"{path}: has no hosts; each FLEET is a whole fleet, as `export` prints it")
    return found[0]


@contextmanager
def _bar(total: float) -> Iterator[Callable[[float], None]]:
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Simulating", total=total)
        yield lambda seconds: bar.advance(task, seconds)
