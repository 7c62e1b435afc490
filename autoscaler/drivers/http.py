"""One HTTP request under a deadline, whose errors never quote the address: it may hold a secret."""

import time
from typing import Any

import requests

from autoscaler.drivers.base import DriverError

_MAX_REPLY_BYTES = 2**20


def post(url: str, timeout: float, ca_file: str, **content: Any) -> tuple[int, bytes]:
    """The status and the body. A user and password in the address are sent as basic auth."""
    deadline, body = time.monotonic() + timeout, b""
    try:
        with requests.post(
            url,
            timeout=timeout,
            stream=True,
            allow_redirects=False,
            verify=ca_file or True,
            **content,
        ) as reply:
            for chunk in reply.iter_content(2**16):
                body += chunk
                if len(body) > _MAX_REPLY_BYTES:
                    raise DriverError("its reply is over 1 MiB")
                if time.monotonic() > deadline:
                    raise requests.Timeout
            return reply.status_code, body
    except requests.Timeout:
        raise DriverError(f"it did not answer within {timeout:.3g} s") from None
    except requests.exceptions.SSLError:
        raise DriverError("TLS failed; is its certificate signed by ca_file?") from None
    except (OSError, ValueError) as error:
        raise DriverError(f"it cannot be reached ({type(error).__name__})") from None
