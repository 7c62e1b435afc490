"""Reading actions, pending and finished."""

from collections.abc import Sequence

from autoscaler.model.actions import Action
from autoscaler.store.connection import Connection
from autoscaler.store.encoding import decode_action

_PAGE = 200


class History:
    def __init__(self, redis: Connection) -> None:
        self._redis = redis

    def find(self, action_id: str, clusters: Sequence[str]) -> Action | None:
        redis = self._redis
        found = redis.calls(("HGET", redis.key("actions", name), action_id) for name in clusters)
        return next((decode_action(each) for each in found if each), None)

    def of(self, cluster: str) -> list[Action]:
        """All that is kept, newest first."""
        redis = self._redis
        # In the order in which an action moves, so that one on the move is not missed.
        unseen, *seen = redis.calls(
            [
                ("LRANGE", redis.key("inbox", cluster), 0, -1),
                ("SMEMBERS", redis.key("open", cluster)),
                ("LRANGE", redis.key("history", cluster, "changed"), 0, -1),
                ("LRANGE", redis.key("history", cluster, "unchanged"), 0, -1),
            ]
        )
        ids = list(dict.fromkeys(each for group in (*seen, unseen) for each in group))
        key = redis.key("actions", cluster)
        pages = (redis.call("HMGET", key, *ids[i : i + _PAGE]) for i in range(0, len(ids), _PAGE))
        actions = [decode_action(each) for page in pages for each in page if each]
        actions = [action for action in actions if action.number or action.alarm.metric is None]
        return sorted(actions, key=lambda action: (not action.number, action.number))[::-1]
