"""The action that an alarm would become now, if every driver call succeeded."""

from typing import TYPE_CHECKING

from msgspec.structs import replace

from autoscaler.config.settings import Settings
from autoscaler.engine import gate, node_calls, policy_timers, requests
from autoscaler.engine.operations import context_of
from autoscaler.engine.requests.scale import SizeHandler
from autoscaler.model.actions import Action, Code
from autoscaler.model.alarms import Alarm
from autoscaler.model.fleet import host_label
from autoscaler.model.requests import Replace, request_of
from autoscaler.model.state import Measurement
from autoscaler.model.values import new_id, plural
from autoscaler.operations import reports
from autoscaler.operations.reports import Row
from autoscaler.operations.scaling import action_id_of
from autoscaler.store.store import Store

if TYPE_CHECKING:
    from autoscaler.operations.rehearsal import Rehearsal


def preview(
    store: Store, settings: Settings, alarm: Alarm, rehearsal: "Rehearsal | None" = None
) -> Row:
    ctx = context_of(store, settings, store.clusters.read(alarm.cluster))
    profile, request = ctx.record.cluster.profile, request_of(alarm, ctx.actor)
    if alarm.metric:
        policy_timers.measure(ctx, alarm.metric, Measurement(new_id(), alarm.time, alarm.value))
        policy_timers.tick(ctx)
    action, handler = (
        Action("", request, ctx.now, size_before=ctx.size),
        requests.handler_of(request),
    )
    decision = handler.decide(ctx, action, ctx.cooldowns())
    action = replace(
        action,
        code=decision.code,
        reason=decision.reason,
        change=decision.change,
        verdicts=decision.verdicts,
    )
    spread, placed = decision.terms.spread, profile.placement == "filters"
    leaving, found, wanted = [], None, decision.count
    # The two imports bring NumPy, which nothing else here needs.
    if isinstance(request, Replace) and decision.code is Code.OK:
        from autoscaler.operations.rehearsal import Rehearsal

        old = [n for n in requests.REPLACE.targets(ctx, request) if not gate.refusal(ctx, n)]
        wanted = len(old)
        if placed:
            rehearsal = rehearsal or Rehearsal(store, settings.pools)
            found = rehearsal.replace(ctx, old, request, spread)
            old = old[: len(found.claims)]
        when = (
            "before its successor is made"
            if request.delete_first
            else "once its successor is ready"
        )
        leaving = [(node, when) for node in old]
        action = replace(action, replaced=len(old), to_replace=wanted)
        action = replace(action, reason=requests.REPLACE.summary(ctx, action))
    elif isinstance(handler, SizeHandler) and decision.change < 0:
        leaving = handler.victims(ctx, request, decision)
    elif decision.change > 0 and placed:
        from autoscaler.engine.allocator import HostAllocator

        ask = node_calls.placement_request(ctx, profile, spread)
        found = HostAllocator(store, settings.pools).preview(ask, wanted)
        action = replace(action, change=len(found.claims))
    claims = found.claims if found else ()
    if found:
        action = replace(action, placements=(found.stages,))
        if len(claims) < wanted:
            reason = f"there are hosts for {len(claims)} of {plural(wanted, 'node')}"
            action = replace(action, code=Code.NO_VALID_HOST, reason=reason)
    return reports.details(store, action) | {
        "id": None,
        "dry_run": True,
        "hosts": [{"host": host_label(claim.key), "why": claim.why} for claim in claims],
        "victims": [
            {"id": n.id, "name": n.name, "host": n.host and host_label(n.host), "why": why}
            for n, why in leaving
        ],
        "pending": reports.pending(ctx.record),
        "duplicate_of": action_id_of(store, alarm),
    }
