"""Runs `autoscaler standalone`: `serve` on a private Redis, with a configuration that it writes."""

import fcntl
import shlex
import socket
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import structlog

from autoscaler.api.listener import listen
from autoscaler.config.ini import read_sections
from autoscaler.config.load import load_settings
from autoscaler.config.locate import URL_VARIABLE, default_state_dir, find_file, find_url
from autoscaler.config.section import Section
from autoscaler.config.settings import ApiSettings
from autoscaler.daemons import serve as all_in_one
from autoscaler.daemons import worker
from autoscaler.daemons.logs import setup_logging
from autoscaler.daemons.standalone_config import is_foreign, write_config
from autoscaler.daemons.supervisor import Supervisor
from autoscaler.drivers.load import load_backends
from autoscaler.drivers.process import ProcessDriver
from autoscaler.fleet.files import Files
from autoscaler.model.errors import AutoscalerError, BadInput
from autoscaler.operations import access
from autoscaler.operations.base import Context
from autoscaler.operations.fleet import ApplyFleet
from autoscaler.store.embedded_redis import private_redis
from autoscaler.store.migration import migrate, take_queued_messages
from autoscaler.store.store import Store
from autoscaler.transport import intake

log = structlog.get_logger()


def serve(fleets: Sequence[Path], state_dir: Path | None, config_file: Path | None) -> int:
    """Runs until it is stopped. `config_file` may add drivers and settings, but no servers."""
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
        write_config(written, redis.url, listener, base)
        settings = load_settings(written)
        drivers = load_backends(settings)
        store = Store(settings)
        migrate(store.redis)
        if fleets:
            context = Context(settings, access.local_caller(), log.warning, store)
            for warning in context.run(ApplyFleet(Files.gather(fleets)))["warnings"]:
                log.warning(warning)
        for driver in drivers.values():
            if isinstance(driver, ProcessDriver):
                stack.callback(driver.stop_all, settings.namespace)
        all_in_one.start(supervisor, settings, drivers, listener)
        record = partial(intake.record, store)
        supervisor.once(
            "old queue", partial(take_queued_messages, store.redis, settings.namespace, record)
        )

        print(f"Standalone is running. Its state is in {redis.description}.")
        print(f"Its API is at {settings.api.own_url}, and the token is in {written}.")
        print("A browser shows the console there; sign in with that token.")
        print(advice(written), flush=True)
        return supervisor.run(worker.STOP_SECONDS)


def advice(config: Path) -> str:
    """Says how other commands reach this deployment, and warns if they would reach another."""
    found = f"${URL_VARIABLE}" if find_url() else find_file()
    if found == config:
        return "In another terminal: autoscaler status"
    text = f"In another terminal: autoscaler --config-file {shlex.quote(str(config))} status"
    warning = f"Warning: without --config-file, commands go to the deployment of {found}.\n"
    return warning + text if found else text


@contextmanager
def _exclusive(folder: Path, config: Path) -> Iterator[None]:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if is_foreign(config):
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
    """Listens on loopback, at the configured port or, if another program has that, at any."""
    _, port = (base["api"].read(ApiSettings) if "api" in base else ApiSettings()).bind
    try:
        return listen("127.0.0.1", port)
    except AutoscalerError:
        return listen("127.0.0.1", 0)
