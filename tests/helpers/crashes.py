"""Kills the rig's worker at a chosen step."""

from autoscaler.model.errors import Unavailable
from autoscaler.store.connection import Connection


class Killed(BaseException):
    pass


class Fuse:
    """Counts the moments around scripts and driver calls, and blows at one of them."""

    def __init__(self, monkeypatch):
        self.left, self.error, self.blown = -1, Killed, False
        run = Connection.run

        def guarded(connection, script, inputs, **options):
            if not any(each.get("cluster", "any") for each in inputs):
                return run(connection, script, inputs, **options)
            return self.around(lambda: run(connection, script, inputs, **options))

        monkeypatch.setattr(Connection, "run", guarded)

    def watch(self, cloud):
        for verb in ("create", "delete", "list"):
            call = getattr(cloud, verb)
            setattr(cloud, verb, lambda *given, call=call: self.around(lambda: call(*given)))

    def around(self, operation):
        self._tick()
        try:
            return operation()
        finally:
            self._tick()

    def _tick(self):
        self.left -= 1
        if self.left == 0:
            self.blown = True
            raise self.error("injected")


def survive(rig, operation, chance):
    """Sees an operation through, as the broker's redelivery and another worker would."""
    try:
        operation()
    except Unavailable:
        operation()
    except Killed:
        orphans = rig.take_over().jobs
        # A call that the dead worker began may never happen, come first, or come late.
        early = [job for job in orphans if chance.random() < 0.3]
        for job in early:
            job()
        operation()
        rig.late += [job for job in orphans if job not in early and chance.random() < 0.6]


def play(rig, messages, chance):
    rig.late = []
    for number, message in enumerate(messages):
        body = {"cluster": "web", "id": f"m{number}", **message}
        rig.published.append(("web", body["id"]))
        survive(rig, lambda body=body: rig.deliver(body), chance)
        survive(rig, rig.settle, chance)
        survive(rig, lambda: rig.wait(2), chance)
    for job in rig.late:
        job()
