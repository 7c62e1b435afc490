"""Acts on what nodes report of their jobs. A node that is busy waits in the phase `finishing`."""

import math
from collections.abc import Iterator

from msgspec.structs import replace

from autoscaler.engine import gate, pause
from autoscaler.engine.context import StepContext
from autoscaler.model import placeholders
from autoscaler.model.jobs import BUSY_SECONDS, JobRules, Report, Work
from autoscaler.model.lifecycle import Phase
from autoscaler.model.nodes import Node
from autoscaler.model.values import duration, plural

# How long a node has to renew a busy time that expired while no worker was running.
_TIME_TO_RENEW = 300


def prepare_reports(ctx: StepContext) -> None:
    """Completes the reports for a step, and stores the limit by which the next are judged."""
    ctx.record.reports.max_jobs = rules.max_jobs if (rules := ctx.job_rules) else 0
    _extend_unwatched(ctx)
    if not ctx.listed:
        presume_busy(ctx, *(node for node in ctx.record.nodes.values() if node.restored))


def _extend_unwatched(ctx: StepContext) -> None:
    """Leaves time to renew, since the API may have been down too, or the clock may have jumped."""
    reports = ctx.record.reports
    for id_ in reports.unseen:
        report = reports.by_node.get(id_)
        if report and report.has_expired(ctx.watched_since):
            until = ctx.watched_since + min(report.seconds, _TIME_TO_RENEW)
            reports.by_node[id_] = replace(report, until=until)
    reports.unseen.clear()


def presume_busy(ctx: StepContext, *nodes: Node) -> None:
    """Takes nodes whose reports may have been lost to be busy, if their cluster takes jobs."""
    options = ctx.record.profile.options
    if nodes and (ctx.job_rules or "node_token" in placeholders.used_in(options)):
        for node in nodes:
            ctx.record.reports.presume(node.id, Work.BUSY, ctx.now, BUSY_SECONDS)


def restore_report(ctx: StepContext, former: Node) -> None:
    """Makes a vanished node busy or done again as it returns, since it could not renew."""
    if (last := former.last_report) and last.work is not Work.IDLE:
        # What was left as it vanished: no jump of the clock has moved these times since.
        seconds = max(last.until - former.since, BUSY_SECONDS)
        ctx.record.reports.presume(former.id, last.work, ctx.now, seconds, last.jobs)


def done_nodes(ctx: StepContext) -> list[Node]:
    """Returns the nodes that will take no more jobs, and that may be removed now."""
    if not ctx.record.reports.by_node or pause.paused(ctx, -1):
        return []
    reports, rules = ctx.record.reports.by_node, ctx.job_rules
    ended = (id_ for id_, report in reports.items() if _removable_at(report, rules) <= ctx.now)
    nodes = filter(None, map(ctx.record.nodes.get, ended))
    return [n for n in nodes if n.phase is Phase.ACTIVE and not (n.action or gate.refusal(ctx, n))]


def why_done(ctx: StepContext, node: Node) -> str:
    report = ctx.record.reports.by_node[node.id]
    if report.work is Work.DONE:
        return f"it is done, after {plural(report.jobs, 'job')}"
    return f"its busy time expired {duration(ctx.now - report.until)} ago, and it has not reported"


def _removable_at(report: Report, rules: JobRules | None) -> float:
    """Returns when a node is removed: at once if it is done, and in a pool if it falls silent."""
    if report.work is Work.DONE:
        return 0
    return report.until + rules.expired_for if rules and report.work is Work.BUSY else math.inf


def wake_times(ctx: StepContext) -> Iterator[float]:
    """Yields when a job pool gives up each busy node that does not report again."""
    if rules := ctx.job_rules:
        yield from (_removable_at(each, rules) for each in ctx.record.reports.by_node.values())
