"""Every service in one process, on a private Redis that also carries the alarms."""

import fcntl
import secrets
import shlex
import socket
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import structlog

from autoscaler.api import server
from autoscaler.config.ini import read_sections
from autoscaler.config.load import default_state_dir, load_settings
from autoscaler.config.section import Section
from autoscaler.config.settings import ApiSettings
from autoscaler.daemons import api, demo_node, filter_worker, worker
from autoscaler.daemons.logs import setup_logging
from autoscaler.daemons.supervisor import Supervisor
from autoscaler.drivers.load import load_backends
from autoscaler.drivers.process import ProcessDriver
from autoscaler.model.errors import AutoscalerError, BadInput
from autoscaler.operations import access
from autoscaler.operations.fleet import apply_files
from autoscaler.store.embedded_redis import private_redis
from autoscaler.store.migration import migrate
from autoscaler.store.store import Store

HELLO_COMMAND = shlex.join([sys.executable, "-I", demo_node.__file__, "{port}"])
_HEADER = (
    "# Written by `autoscaler standalone` at each start. Give it --config-file to add to it.\n"
)


def serve(fleets: Sequence[Path], state_dir: Path | None, config_file: Path | None) -> int:
    """`config_file` may add drivers and settings. Its servers are not used."""
    folder = (state_dir or default_state_dir()).absolute()
    written = folder / "autoscaler.conf"
    supervisor = Supervisor()
    setup_logging()
    with ExitStack() as stack:
        stack.enter_context(supervisor.signals())
        stack.enter_context(_exclusive(folder, written))
        redis = stack.enter_context(private_redis(folder))
        base = read_sections(config_file) if config_file and config_file != written else {}
        listener = stack.enter_context(_listen(base))
        _write_config(written, redis.url, listener, base)
        settings = load_settings(written)
        drivers = load_backends(settings)
        migrate(Store(settings).redis)
        if fleets:
            for warning in apply_files(Store(settings), settings, fleets)["warnings"]:
                structlog.get_logger().warning(warning)
        for driver in drivers.values():
            if isinstance(driver, ProcessDriver):
                stack.callback(driver.stop_all, settings.namespace)
        api.start(supervisor, settings, listener)
        filter_worker.start(supervisor, settings)
        worker.start(supervisor, settings, drivers)

        option = f" --config-file {shlex.quote(str(written))}" if state_dir else ""
        print(f"Standalone is running. Its state is in {redis.description}.")
        print(f"Its API is at {access.own_url(settings.api)}, and the token is in {written}.")
        print("A browser shows the status page there; the password is the token, for any user.")
        print(f"In another terminal: autoscaler{option} status", flush=True)
        return supervisor.run(worker.WIND_DOWN_SECONDS + 8)


@contextmanager
def _exclusive(folder: Path, config: Path) -> Iterator[None]:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if config.exists() and not config.read_bytes().startswith(_HEADER.encode()):
            raise BadInput(f"standalone would overwrite {config}; give it another --state-dir")
        lock = (folder / "standalone.lock").open("w")
    except OSError as error:
        raise BadInput(f"cannot keep state in {folder}: {error.strerror}") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise AutoscalerError(f"another standalone is running in {folder}") from None
        try:
            yield
        finally:
            config.unlink(missing_ok=True)


def _listen(base: Mapping[str, Section]) -> socket.socket:
    """On loopback, at the configured port or, if another program has that, at any."""
    _, port = (base["api"].read(ApiSettings) if "api" in base else ApiSettings()).bind
    try:
        return server.listen("127.0.0.1", port)
    except AutoscalerError:
        return server.listen("127.0.0.1", 0)


def _write_config(
    path: Path, url: str, listener: socket.socket, base: Mapping[str, Section]
) -> None:
    sections = {
        # Process nodes end with standalone, and the next start should soon notice that.
        "worker": {"reconcile_interval": "5"},
        "driver:local": {"type": "process", "command": HELLO_COMMAND},
    }
    for name, section in base.items():
        given = {entry.option: entry.text for entry in section.entries}
        sections[name] = sections["worker"] | given if name == "worker" else given
    for options in sections.values():
        if options.get("type") == "process":
            options.setdefault("state_dir", str(path.parent / "processes"))
    sections.setdefault("DEFAULT", {})["transport_url"] = url
    sections["redis"] = {"url": url}
    served = sections.setdefault("api", {})
    served |= {"bind": "{}:{}".format(*listener.getsockname()), "public_url": ""}
    served |= {
        name: served.get(name) or secrets.token_hex(32) for name in ("token", "webhook_keys")
    }
    lines = [
        line
        for name, options in sorted(sections.items())
        for line in (f"\n[{name}]", *(f"{option} = {text}" for option, text in options.items()))
    ]
    # Whoever waits for the file must not find half of it.
    draft = path.with_suffix(".new")
    draft.touch(mode=0o600)
    draft.write_text(_HEADER + "\n".join(lines) + "\n")
    draft.replace(path)
