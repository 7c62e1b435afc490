"""An operator who runs real commands while faults strike, and remembers what they promised."""

import itertools
import json
import random
from collections import Counter
from contextlib import suppress

from autoscaler.model.alarms import Event
from autoscaler.model.errors import Unavailable
from autoscaler.model.nodes import NodeStatus
from tests.chaos.background import in_background
from tests.chaos.site import becomes
from tests.helpers.fleets import host

# Machines to adopt stand on a host that takes no new nodes, as `adopt` does not ask for room.
_ANNEX = "annex"
_MOST_DRAINED, _MOST_PROTECTED = 1, 2


class Operator:
    def __init__(self, site, clusters, rng):
        self._site, self._clusters, self._rng = site, clusters, random.Random(rng.random())
        self.succeeded, self.failed = Counter(), Counter()
        self._hosts = sorted(each.name for each in site.store.fleets.read().fleet.hosts)
        self._drained, self._protected, self._bystanders = [], {}, []
        site.apply(hosts=[host(_ANNEX, 10_000, enabled=False)])

    def working(self):
        """Runs one command after another until it is left."""
        steps = self._protect, self._drain, self._adopt, self._cancel

        def work(leaving):
            for step in itertools.cycle(steps):
                if leaving.wait(self._rng.uniform(0, 1)):
                    return
                with suppress(Unavailable):
                    step()

        return in_background(work)

    def _run(self, *words):
        """Returns what the command printed, or None if it failed with a plain error."""
        done = self._site.cli(*words)
        with (self._site.folder / "operator.log").open("a") as log:
            print(*words, f"-> {done.returncode}\n{done.stderr}", end="", file=log)
        assert done.returncode in (0, 1, 2), done
        assert "Traceback" not in done.stderr, done
        assert "AUTOSCALER_DEBUG" not in done.stderr, done
        (self.failed if done.returncode else self.succeeded)[words[0]] += 1
        return None if done.returncode else done.stdout

    def _records(self):
        return self._site.store.clusters.read_many(self._clusters)

    def _protect(self):
        if len(self._protected) >= _MOST_PROTECTED:
            self._unprotect(next(iter(self._protected)))
        nodes = [
            (record.cluster.name, node.id)
            for record in self._records()
            for node in record.members
            if node.status is NodeStatus.ACTIVE and not node.protected
        ]
        if nodes:
            cluster, id_ = self._rng.choice(nodes)
            if self._run("protect", cluster, id_):
                self._site.lab.log("end", "protect", {"id": id_})
                self._protected[id_] = cluster

    def _unprotect(self, id_):
        # Even a command that fails may have taken effect.
        self._site.lab.log("start", "unprotect", {"id": id_})
        self._run("unprotect", self._protected.pop(id_), id_)

    def _drain(self):
        if len(self._drained) >= _MOST_DRAINED:
            self._drained = [name for name in self._drained if not self._run("undrain", name)]
        self._drained.append(name := self._rng.choice(self._hosts))
        if printed := self._run("drain", name, "--json"):
            sent = json.loads(printed)["actions"]
            self._site.published += [(each["cluster"], each["message_id"]) for each in sent]

    def _adopt(self):
        """Starts two machines by hand, with names like a node's, and adopts only one of them."""
        cluster = self._rng.choice(self._clusters)
        chosen, bystander = ids = [f"{self._rng.getrandbits(64):016x}" for _ in range(2)]
        for id_ in ids:
            self._site.lab.put({"id": id_, "name": f"{cluster}-old-{id_}", "host": _ANNEX})
        self._bystanders.append(bystander)
        self._run("adopt", cluster, chosen)

    def _cancel(self):
        if actions := [(r.cluster.name, id_) for r in self._records() for id_ in r.actions]:
            cluster, id_ = self._rng.choice(actions)
            # Most actions would otherwise be over before the command has started.
            with self._site.lab.ruling("create", "hold", cluster=cluster):
                self._run("cancel", id_)

    def undrain_all(self):
        for name in self._drained:
            assert self._run("undrain", name)
        assert self._site.store.hosts.summary().drained == set()

    def check_machines(self):
        """Fails unless protected nodes are still protected, and bystanders still of no cluster."""
        nodes = {node.id: node for record in self._records() for node in record.members}
        assert [id_ for id_ in self._protected if not (id_ in nodes and nodes[id_].protected)] == []
        free = {each["id"] for each in self._site.lab.machines() if "cluster" not in each}
        assert set(self._bystanders) - free == set()

    def end_conditions(self, timeout):
        """Waits until `status` shows no condition. Returns the commands that this took.

        Only two conditions are meant to wait for an operator, and each gets one command.
        """
        given = set()

        def conditions():
            found = [(r, each) for r in self._site.rows("status") for each in r["conditions"]]
            for row, condition in found:
                if (words := self._remedy(row, condition)) and words not in given:
                    given.add(words)
                    assert self._run(*words)
            return [f"{row['name']}: {each['code']}: {each['message']}" for row, each in found]

        becomes(conditions, [], timeout)
        return Counter(words[0] for words in given)

    def _remedy(self, row, condition):
        name = row["name"]
        if condition["code"] == "above_max":
            assert any(each.request.action is Event.ADOPT for each in self._site.history(name))
            return "resize", name, row["max_size"]
        if condition["code"] == "listing_suspect" and "ever showed" in condition["message"]:
            return "cooldowns", "--clear", name
        return None
