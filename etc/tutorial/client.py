"""Makes the HTTP requests of the tutorial's scripts. It reads `$API` and `$TOKEN`."""

import json
import os
import urllib.request
from http.client import HTTPException
from typing import Any

# Everything is on this machine, so a proxy must not be used.
_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def call_api(path: str, body: object = None) -> Any:
    """Returns the API's answer to a GET, or to a POST if there is a body."""
    data = None if body is None else json.dumps(body).encode()
    headers = {"Authorization": f"Bearer {os.environ['TOKEN']}"}
    request = urllib.request.Request(os.environ["API"] + path, data, headers)
    with _OPENER.open(request, timeout=10) as answer:
        return json.load(answer)


def active_addresses() -> list[str]:
    """Returns the address of each node of the cluster `web` that is ready for requests."""
    nodes = call_api("/v1/clusters/web/nodes")
    return [node["address"] for node in nodes if node["status"] == "active"]


def ask_node(address: str, path: str = "/") -> str | None:
    """Returns a node's answer, or None if it refuses the request or has just been deleted."""
    try:
        with _OPENER.open(f"http://{address}{path}", timeout=2) as answer:
            return str(answer.read().decode())
    except (OSError, HTTPException):
        return None
