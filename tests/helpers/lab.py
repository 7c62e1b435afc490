"""An `exec` driver for tests: machines are files, and rules in the folder make calls go wrong.

Run as a script it is the command. Imported, `Lab` is the test's handle on the same folder.
"""

import fcntl
import json
import os
import sys
import time
from contextlib import contextmanager, suppress

_VERBS = "create", "delete", "list", "find", "mark", "unmark"
_OPTIONAL = "protected", "created_at", "metadata"


class Lab:
    """A rule matches calls by `verb` and any field of the request, at most `times` times.

    What it does: `fail`; `half` (act, then fail); `hold` (wait until the rule is lifted, then
    act); `slow` (wait `on` seconds, then act); `rubbish` (act, and print nonsense); `lack`
    (exit 64). For `create` and `delete`: `ignore` (succeed without acting). For `list`: `empty`;
    `prefix` (also show the clusters whose names begin with this one's); `stale` (show the
    machines given as `on`); and with `on=HOST`, `unreachable`, `omit` and `unhealthy`.

    `find` reports the machines that were `put` without a `cluster`, and obeys the same rules.
    A new machine's address is NAME.lab, unless its profile has the option `address`.
    """

    def __init__(self, folder):
        self.folder = str(folder)
        os.makedirs(f"{folder}/machines", exist_ok=True)

    @property
    def command(self):
        return f"{sys.executable} -IS {__file__} {self.folder}"

    @contextmanager
    def _rules(self):
        path = f"{self.folder}/rules"
        with open(f"{path}.lock", "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            with open(path, "a+") as file:
                file.seek(0)
                rules = json.loads(file.read() or "[]")
            yield rules
            # A call may be killed at any moment, and must not take the rules with it.
            with open(f"{path}.new", "w") as file:
                json.dump(rules, file)
            os.replace(f"{path}.new", path)

    def rule(self, verb, does, times=-1, on=None, **fields):
        id_ = os.urandom(4).hex()
        rule = {"verb": verb, "does": does, "times": times, "on": on, "fields": fields}
        with self._rules() as rules:
            rules.append(rule | {"id": id_})
        return id_

    @contextmanager
    def ruling(self, *arguments, **fields):
        """A rule that is lifted on leaving."""
        id_ = self.rule(*arguments, **fields)
        try:
            yield
        finally:
            with self._rules() as rules:
                rules[:] = [rule for rule in rules if rule["id"] != id_]

    def lift(self, verb=None):
        with self._rules() as rules:
            rules[:] = [rule for rule in rules if verb not in (None, rule["verb"])]

    def machines(self, **fields):
        found = []
        for name in sorted(os.listdir(f"{self.folder}/machines")):
            with suppress(FileNotFoundError), open(f"{self.folder}/machines/{name}") as file:
                found.append(json.load(file))
        return [machine for machine in found if fields.items() <= machine.items()]

    def put(self, machine):
        draft = f"{self.folder}/draft-{os.urandom(4).hex()}"
        with open(draft, "w") as file:
            json.dump(machine, file)
        os.replace(draft, f"{self.folder}/machines/{machine['id']}")

    def remove(self, id_):
        with suppress(FileNotFoundError):
            os.unlink(f"{self.folder}/machines/{id_}")

    def ledger(self, **fields):
        """The start and the end of every call, in order. A call that is killed has no end.

        Between them is an entry `hid` for each machine that a listing left out without saying so,
        and `found` for the machine that a delete is aimed at, with its `owner`.
        """
        with open(f"{self.folder}/ledger", "a+") as file:
            file.seek(0)
            entries = [json.loads(line) for line in file if line.endswith("\n")]
        return [entry for entry in entries if fields.items() <= entry.items()]

    def log(self, event, verb, request, **more):
        """Appends to the ledger. A test may too, to place its own steps among the calls."""
        with open(f"{self.folder}/ledger", "a") as file:
            entry = request | more | {"event": event, "verb": verb, "pid": os.getpid()}
            file.write(json.dumps(entry) + "\n")

    def _matching(self, verb, request):
        with self._rules() as rules:
            matches = [
                rule
                for rule in rules
                if rule["verb"] == verb
                and rule["times"]
                and rule["fields"].items() <= request.items()
            ]
            for rule in matches:
                rule["times"] -= 1
        return matches

    def _in_force(self, rule):
        with self._rules() as rules:
            return any(each["id"] == rule["id"] for each in rules)

    def _delete(self, request, ignore):
        for machine in self._machine(request["id"]):
            self.log("found", "delete", request, owner=machine.get("cluster"))
        if not ignore:
            self.remove(request["id"])

    def _machine(self, id_):
        with suppress(FileNotFoundError), open(f"{self.folder}/machines/{id_}") as file:
            return [json.load(file)]
        return []

    def _mark(self, request, marked):
        machine = next(iter(self._machine(request["id"])), None)
        if machine is None and marked:
            sys.exit(f"the lab has no machine {request['id']}")
        if machine is not None:
            mark = {key: request[key] for key in ("namespace", "cluster", "protected")}
            bare = {key: value for key, value in machine.items() if key not in mark}
            self.put(bare | mark if marked else bare)

    def _list(self, request, rules):
        def on(does):
            return [rule["on"] for rule in rules if rule["does"] == does]

        def reached(machines, by_prefix):
            return [
                machine
                for machine in machines
                if machine.get("cluster") == request["cluster"]
                or (by_prefix and machine.get("cluster", "").startswith(request["cluster"]))
                if machine.get("namespace") in (None, request["namespace"])
                if machine["host"] not in on("unreachable")
            ]

        real = self.machines()
        seen = [] if on("empty") else next(iter(on("stale")), real)
        shown = [m for m in reached(seen, bool(on("prefix"))) if m["host"] not in on("omit")]
        ids = {machine["id"] for machine in shown}
        for machine in reached(real, False):
            if machine["id"] not in ids:
                self.log("hid", "list", request, id=machine["id"], name=machine["name"])
        return [
            *({"host": host, "unreachable": True} for host in set(on("unreachable"))),
            *(
                {key: machine[key] for key in ("id", "name", "host")}
                | {"healthy": machine["host"] not in on("unhealthy")}
                | {key: machine[key] for key in _OPTIONAL if key in machine}
                for machine in shown
            ),
        ]

    def serve(self, verb, request):
        rules = self._matching(verb, request)
        does = {rule["does"] for rule in rules}
        self.log("start", verb, request, does=sorted(does))
        acted = False
        try:
            time.sleep(sum(rule["on"] for rule in rules if rule["does"] == "slow"))
            while any(rule["does"] == "hold" and self._in_force(rule) for rule in rules):
                time.sleep(0.05)
            if "lack" in does or verb not in _VERBS:
                sys.exit(64)
            if "fail" in does:
                sys.exit(f"the lab refuses to {verb}")
            if "rubbish" in does:
                sys.stdout.buffer.write(b'\xff\x1b[2J{"address": [')
            if verb == "create":
                if "ignore" not in does:
                    self.put(request)
                address = request.get("options", {}).get("address", f"{request['name']}.lab")
                print(json.dumps({"address": address}))
            elif verb == "delete":
                # The lock keeps a mark from writing back a machine that has just been deleted.
                with self._rules():
                    self._delete(request, "ignore" in does)
            elif verb in ("mark", "unmark"):
                with self._rules():
                    self._mark(request, verb == "mark")
            elif verb == "find":
                print(json.dumps(self._list(request | {"cluster": None}, rules)))
            else:
                print(json.dumps(self._list(request, rules)))
            acted = "ignore" not in does
            if "half" in does:
                sys.exit(f"the lab failed halfway through a {verb}")
        finally:
            self.log("end", verb, request, acted=acted)


if __name__ == "__main__":
    Lab(sys.argv[1]).serve(sys.argv[2], json.load(sys.stdin))
