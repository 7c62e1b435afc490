"""Runs fakepve on loopback, as a cluster of three hosts with a template on shared storage."""

import asyncio
import json
import re
import threading

from fakepve.certs import make_cert
from fakepve.server import FakePve

from autoscaler.drivers import Machine
from autoscaler.drivers.proxmox.driver import ProxmoxDriver
from autoscaler.model.fleet import Host
from autoscaler.model.values import new_id

TOKEN, SECRET = "autoscaler@pve!main", "0b5e55ed-0000-4000-8000-5ec2e75ec2e7"
HOSTS = [Host(name, name) for name in ("pve1", "pve2", "pve3")]
RESOURCES = {"vcpus": 1, "memory_mb": 512}
TEMPLATE = {
    "template": 1,
    "scsi0": "ceph:base-9000-disk-0,size=4G",
    "ide2": "ceph:vm-9000-cloudinit,media=cdrom",
    "net0": "virtio=BC:24:11:00:00:01,bridge=vmbr0,firewall=1",
    "boot": "order=scsi0",
    "agent": "enabled=1",
    "cores": 2,
    "sockets": 2,
    "memory": 2048,
}


def machine(host="pve2", **options):
    id_, options = new_id(), {"template": "debian", **options}
    return Machine("ns", "web", id_, f"web-{id_[:12]}", host, host, None, RESOURCES, options)


def data_of(response):
    return json.loads(response.text)["data"]


class Pve(FakePve):
    """Lets a test step in on requests, to imitate what fakepve does not."""

    def __init__(self, folder):
        super().__init__(host="127.0.0.1", port=0)
        folder.mkdir(exist_ok=True)
        self.certificate, self._key, _ = make_cert(str(folder))
        self._intercepts = []
        self.apitokens[TOKEN] = SECRET
        for host in HOSTS:
            self.add_node(host.name)
        self.add_ceph_storage("ceph")
        self.template = self.add_vm(9000, "debian", template=True, config=TEMPLATE)

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._await(self.start(self.certificate, self._key))
        return self

    def __exit__(self, *_):
        self.go_down()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _await(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(30)

    def go_down(self):
        self._await(self.stop())

    def options(self, **changes):
        access = {"token_id": TOKEN, "token_secret": SECRET, "ca_file": self.certificate}
        return (
            {"url": (self.url,), "iso_storage": "local", "poll_interval": 0.01} | access | changes
        )

    def driver(self, **changes):
        return ProxmoxDriver(**self.options(**changes))

    def intercept(self, method, pattern, answer, times=float("inf")):
        """Has `await answer(request, proceed)` answer requests whose path ends in the pattern."""
        self._intercepts.append([method, re.compile(f"{pattern}$"), answer, times])

    def before(self, method, pattern, act, times=1):
        async def answer(_request, proceed):
            act()
            return await proceed()

        self.intercept(method, pattern, answer, times)

    async def _answer(self, request, *rest):
        def proceed():
            return FakePve._answer(self, request, *rest)

        for each in self._intercepts:
            if each[3] and each[0] == request.method and each[1].search(request.path):
                each[3] -= 1
                return await each[2](request, proceed)
        return await proceed()

    @property
    def clones(self):
        return [vm for vm in self.vms if not vm.template]

    @property
    def isos(self):
        return sorted(self.storages["local"].get("volumes", {}))

    def writes(self):
        return [(method, path) for method, path, _ in self.requests if method != "GET"]
