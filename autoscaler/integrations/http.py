"""Sends one HTTP request under a deadline. Errors never quote the URL, which may hold a secret."""

from typing import Any

import requests

from autoscaler.integrations.deadline import Deadline, enforce_deadlines
from autoscaler.model.errors import IntegrationError

_MAX_REPLY_BYTES = 2**20


def post(
    url: str, timeout: float, ca_file: str, *, read_body: bool = True, **content: Any
) -> tuple[int, bytes]:
    """Returns a POST's status and body. A user and password in the URL go as basic auth."""
    late = f"it did not answer within {timeout:.3g} s"
    with Deadline(timeout) as deadline:
        try:
            response = _exchange(url, read_body, timeout=timeout, verify=ca_file or True, **content)
        except requests.Timeout:
            problem = late
        except requests.exceptions.SSLError:
            problem = "TLS failed; is its certificate signed by ca_file?"
        except (OSError, ValueError) as error:
            problem = f"it cannot be reached ({type(error).__name__})"
        else:
            # A reply of no stated length looks complete when it is cut off.
            if not deadline.passed:
                return response
    raise IntegrationError(late if deadline.passed else problem)


def _exchange(url: str, read_body: bool, **arguments: Any) -> tuple[int, bytes]:
    body = b""
    with requests.Session() as session:
        enforce_deadlines(session)
        with session.post(url, stream=True, allow_redirects=False, **arguments) as reply:
            for chunk in reply.iter_content(2**16) if read_body else ():
                body += chunk
                if len(body) > _MAX_REPLY_BYTES:
                    raise IntegrationError("its reply is over 1 MiB")
            return reply.status_code, body
