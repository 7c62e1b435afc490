"""Sends requests to a cloud within a deadline, retries where safe, and hides secrets in errors.

They go through openstacksdk's proxies, but not its resource methods, which take no timeout,
choose their own microversion and send a create again when its connection breaks.
"""

import errno
import logging
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import parse_qs, urlsplit

from autoscaler.drivers.base import DriverError, Uncertain
from autoscaler.isolation import in_background
from autoscaler.model.values import as_number, shorten

T = TypeVar("T")
Json = dict[str, Any]

# The first that takes a `host`. From 2.88 on, hypervisors no longer show their resources.
MICROVERSION = "2.74"
_TRIES = 3
_SECRET_WORDS = ("password", "secret", "token", "passcode")


class NotFound(DriverError):
    """The service itself answered 404."""


class Refused(DriverError):
    """The cloud will not do this, and would say so again: the request or the login is wrong."""


class Forbidden(Refused):
    """The service answered 403, for a policy or a quota."""


class NoService(Refused):
    """The cloud's catalog lacks the service."""


_REFUSALS = {400: Refused, 401: Refused, 403: Forbidden, 413: Refused}


class Cloud:
    """Holds one entry of a clouds.yaml, and the session that all threads share."""

    def __init__(self, name: str, file: Path, region: str) -> None:
        self.name, self._file, self._region = name, file, region
        self._lock = threading.Lock()
        self._connection: Any = None

    def connection(self) -> Any:
        with self._lock:
            self._connection = self._connection or self._load()
            return self._connection

    def _load(self) -> Any:
        if not find_spec("openstack"):
            raise DriverError("openstacksdk is missing: install autoscaler's `openstack` extra")
        from openstack.config import OpenStackConfig
        from openstack.connection import Connection

        from autoscaler.integrations.deadline import enforce_deadlines

        # Its warning about a malformed file can quote a password, as can its exceptions.
        logging.getLogger("openstack.config").disabled = True
        try:
            # openstacksdk would skip a file that it cannot open, and not say why.
            self._file.open().close()
        except OSError as error:
            raise DriverError(f"cannot open {self._file}: {error.strerror}") from None
        try:
            config = OpenStackConfig(
                config_files=[str(self._file)],
                secure_files=[str(self._file.with_name("secure.yaml"))],
                vendor_files=[str(self._file.with_name("clouds-public.yaml"))],
                override_defaults={"api_timeout": 60},
                load_envvars=False,
            )
            if config.config_filename is None:
                raise DriverError(f"{self._file} is not YAML")
            if self.name not in config.get_cloud_names():
                raise DriverError(f"{self._file} has no cloud named {self.name}")
            connection = Connection(config=config.get_one(self.name, region_name=self._region))
            enforce_deadlines(connection.session.session)
            return connection
        except DriverError:
            raise
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno else type(error).__name__
            if error.errno == errno.EAFNOSUPPORT:
                cause += "; under systemd, RestrictAddressFamilies must include AF_NETLINK"
            raise DriverError(f"openstacksdk met an operating system error: {cause}") from None
        except Exception as error:
            problem = f"has a missing or wrong setting ({type(error).__name__})"
            raise DriverError(f"the cloud {self.name} in {self._file} {problem}") from None

    def log_in(self, service: str) -> tuple[Any, str]:
        """Returns the service's proxy, and a token that is still good."""
        connection = self.connection()
        from keystoneauth1.exceptions import Unauthorized
        from openstack.exceptions import ServiceDisabledException

        try:
            proxy = getattr(connection, service)
            return proxy, proxy.get_token()
        except Exception as error:
            problem = f"cannot log in to {self.name} and find its {service} service"
            kinds = {Unauthorized: Refused, ServiceDisabledException: NoService}
            kind = kinds.get(type(error), DriverError)
            raise kind(f"{problem} ({type(error).__name__})") from None

    def secrets(self) -> list[str]:
        auth = self.connection().config.get_auth_args()
        return [str(auth[key]) for key in auth if any(word in key for word in _SECRET_WORDS)]


class Api:
    """Sends the requests of one driver call, within that call's deadline."""

    def __init__(self, cloud: Cloud, timeout: float, interval: float) -> None:
        self._cloud, self._interval = cloud, interval
        self._deadline = time.monotonic() + timeout

    def wait_to_retry(self, problem: str, seconds: float | None = None) -> None:
        """Waits before another try, or fails with `problem` if no time would be left for one."""
        seconds = max(seconds or 0, self._interval)
        if seconds >= self._left():
            raise DriverError(f"out of time: {problem}")
        time.sleep(seconds)

    def project(self) -> str:
        """Returns the id of the project that the credentials are for."""
        proxy, _ = self._within_deadline(self._cloud.log_in, "compute")
        return str(self._within_deadline(proxy.get_project_id))

    def pages(self, path: str, key: str, service: str = "compute", **query: str) -> list[Json]:
        """Returns a whole collection. If one page fails, all of it does."""
        items: list[Json] = []
        while True:
            page = self.send("GET", path, service=service, query=query)
            items += page[key]
            links = [link["href"] for link in page.get(f"{key}_links", ()) if link["rel"] == "next"]
            if not links:
                return items
            # Only the marker: behind a proxy, a link can name a host that is not the cloud's.
            query["marker"] = parse_qs(urlsplit(links[0]).query)["marker"][0]

    def send(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        *,
        service: str = "compute",
        query: dict[str, str] | None = None,
        repeatable: bool = True,
    ) -> Json:
        """Sends a request. Unless `repeatable`, one that may have had effect raises `Uncertain`."""
        what, failures = f"{method} {path}", 0
        while True:
            proxy, token = self._within_deadline(self._cloud.log_in, service)
            status, wait = None, None
            try:
                response = self._within_deadline(self._request, proxy, method, path, body, query)
                if response.ok:
                    return dict(response.json()) if response.content else {}
            except Exception as error:
                cause = error if isinstance(error, DriverError) else type(error).__name__
                problem = f"{what} got no usable answer ({cause})"
            else:
                status, wait = response.status_code, as_number(response.headers.get("Retry-After"))
                hidden = [token, (body or {}).get("server", {}).get("user_data")]
                message = _message(response, [*hidden, *self._cloud.secrets()])
                problem = f"{what} got {status}: {message or response.reason}"
                # A proxy's 404 page says nothing about a server.
                if status == 404 and message:
                    raise NotFound(problem)
            unknown = status is None or status >= 500
            if unknown and not repeatable:
                raise Uncertain(problem)
            failures += status != 429
            if failures == _TRIES or not (unknown or status in (401, 409, 429)):
                raise _REFUSALS.get(status or 0, DriverError)(problem)
            if status == 401:
                self._within_deadline(proxy.invalidate)
            else:
                self.wait_to_retry(problem, wait)

    def _request(self, proxy: Any, method: str, path: str, body: object, query: object) -> Any:
        return proxy.request(
            path,
            method,
            json=body,
            params=query,
            microversion=MICROVERSION if proxy.service_type == "compute" else None,
            timeout=min(self._left(), proxy.session.timeout),
            connect_retries=0,
            status_code_retries=0,
            allow_reauth=False,
            skip_cache=True,
            # Bodies hold user data and generated passwords.
            log=False,
        )

    def _left(self) -> float:
        return self._deadline - time.monotonic()

    def _within_deadline(self, function: Callable[..., T], *arguments: object) -> T:
        """Calls a function in a thread, as no socket deadline ends a wait for another's login."""
        # Here, since commands import this module only to check the driver's options.
        from autoscaler.integrations.deadline import Deadline

        def run() -> T:
            deadline = Deadline(self._left())
            try:
                with deadline:
                    return function(*arguments)
            except Exception as error:
                raise TimeoutError() if deadline.passed else error from None

        if self._left() > 0:
            with suppress(TimeoutError):
                return in_background(run, "openstack").result(self._left())
        raise DriverError(f"out of time: waiting for the cloud {self._cloud.name}")


def _message(response: Any, secrets: list[str | None]) -> str:
    """Returns the text of a fault, `{KIND: {"message": TEXT}}`, less any secret that it quotes."""
    try:
        (fault,) = response.json().values()
        # Placement's is `{"errors": [{"detail": TEXT}]}`.
        text = str(fault[0]["detail"] if isinstance(fault, list) else fault["message"])
    except (ValueError, LookupError, TypeError, AttributeError):
        return ""
    for secret in filter(None, secrets):
        text = text.replace(secret, "…")
    return shorten(text, 500)
