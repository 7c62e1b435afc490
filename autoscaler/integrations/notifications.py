"""Words the notifications for `[notify:NAME]` sections, as JSON or as a Slack message."""

import html
from collections.abc import Iterator, Mapping
from urllib.parse import quote

import msgspec

from autoscaler.config.settings import Receiver, Settings
from autoscaler.model.actions import Action, Status
from autoscaler.model.announcements import Announced
from autoscaler.model.requests import HistoryNote
from autoscaler.model.values import new_id, rfc3339, shorten


def of_action(settings: Settings, project: str, action: Action) -> Iterator[tuple[str, bytes]]:
    """Yields each receiver that wants to hear of a finished action, with the body for it."""
    if action.status in (Status.FAILED, Status.PARTIAL):
        event = "failed"
    elif action.had_effect and not isinstance(action.request, HistoryNote):
        event = "scaled"
    else:
        return
    row = action.summary()
    size = f", size {row['size_before']} to {row['size_after']}" if action.change else ""
    code = f" ({action.code})" if event == "failed" else ""
    headline = f"{action.request.action} {action.status}{code}{size}"
    detail = f"{action.reason} (asked by {action.request.actor})"
    facts = {"id": action.id, "event": event, "time": row["finished_at"], "action": row}
    for name, receiver in settings.receivers.items():
        if receiver.wants(event, project):
            about = action.request.cluster, project
            yield (
                name,
                _body(settings, receiver, about, headline, detail, facts, f"/actions/{action.id}"),
            )


def of_condition(
    settings: Settings,
    receiver: Receiver,
    about: tuple[str, str | None],
    condition: Mapping[str, str],
    announced: Announced,
    now: float,
) -> bytes:
    """Returns the body for the beginning or the end of a condition of a cluster and its project."""
    began = announced.holds
    state = "began" if began else "ended"
    headline = f"{condition['code']} ({condition['severity']}) {state}"
    if began and announced.returns:
        headline += " again; its end will be announced once it has stayed away"
    detail = f"{condition['message']}. {condition['advice']}" if began else ""
    facts = {"id": new_id(), "event": "condition", "time": rfc3339(now), "state": state}
    return _body(
        settings, receiver, about, headline, detail, facts | {"condition": dict(condition)}
    )


def _body(
    settings: Settings,
    receiver: Receiver,
    about: tuple[str, str | None],
    headline: str,
    detail: str,
    facts: Mapping[str, object],
    page: str = "",
) -> bytes:
    cluster, project = about
    public = settings.api.public_url.rstrip("/")
    link = public and f"{public}/#/clusters/{quote(cluster)}{page}"
    if receiver.format == "slack":
        lines = f"{_verbatim(cluster)}: {headline}", detail and _verbatim(detail), link
        return msgspec.json.encode({"text": "\n".join(filter(None, lines))})
    text = ": ".join(filter(None, (cluster, headline, detail)))
    common = {"namespace": settings.namespace, "cluster": cluster, "project": project}
    return msgspec.json.encode({**facts, **common, "text": text, "url": link or None})


def _verbatim(text: str) -> str:
    """Returns users' text as one span of code, in which no chat finds a link or a mention."""
    line = "".join(each if each.isprintable() else " " for each in shorten(text, 1000))
    line = line.replace("`", "'").replace("@", "@\N{ZERO WIDTH SPACE}")
    return f"`{html.escape(line, quote=False)}`"
