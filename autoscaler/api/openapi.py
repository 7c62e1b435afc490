"""Describes the API in OpenAPI 3.1: requests from the routes, and answers from openapi.yaml."""

import re
from collections.abc import Iterator
from functools import cache
from importlib import resources
from typing import Any

import msgspec
import yaml

from autoscaler.api import routes
from autoscaler.api.routes import Body, Route
from autoscaler.model.access import ROLES_WITH, Right

Json = dict[str, Any]

# Fields that a request gives in its body or a header, under no name.
_UNNAMED = "files", "backup", "if_match"


@cache
def description() -> Json:
    """Returns the document. What the file says of a path is laid over what is derived."""
    document: Json = yaml.safe_load((resources.files(__package__) / "openapi.yaml").read_bytes())
    written, paths = document["paths"], dict[str, Json]()
    for route in routes.ROUTES:
        method = route.method.lower()
        own, derived = written.get(route.path, {}).get(method, {}), _operation(route)
        joined = {
            "parameters": derived["parameters"] + own.get("parameters", []),
            "responses": derived["responses"] | own.get("responses", {}),
        }
        paths.setdefault(route.path, {})[method] = derived | own | joined
    return document | {"paths": paths}


def _operation(route: Route) -> Json:
    kind, options = route.operation, _options(route)
    fields: Json = options["properties"]
    required = options.get("required", [])
    found: Json = {
        "operationId": "_".join([route.method.lower(), *re.findall("[a-z]{2,}", route.path)]),
        "parameters": [
            {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
            for name in route.parameters
        ],
        "responses": dict(_responses(route, fields)),
    }
    if route.body is Body.OPTIONS:
        content = {"application/json": {"schema": options}}
        found["requestBody"] = {"required": bool(required), "content": content}
    elif route.body is not Body.ALARM:
        found["parameters"] += [
            {"name": name, "in": "query", "required": name in required, "schema": schema}
            for name, schema in fields.items()
        ]
    if route.body is Body.ALARM or (route.body is Body.OPTIONS and "id" in fields):
        found["parameters"].append({"$ref": "#/components/parameters/IdempotencyKey"})
    if route.public or not (kind and kind.right):
        return found | ({"security": []} if route.public else {})
    summary, _, rest = (kind.__doc__ or "").partition("\n")
    access = {
        "roles": [role.value for role in ROLES_WITH[kind.right]],
        "with_project": kind.right is not Right.ADMINISTER,
        "api_token": route.api_token,
    }
    return found | {"summary": summary, "description": rest.strip(), "x-access": access}


def _options(route: Route) -> Json:
    """Returns the schema of the arguments that are not in the path."""
    if route.operation is None or route is routes.ALARMS:
        return {"properties": {}}
    schemas = msgspec.json.schema_components([route.operation], ref_template="{name}")[1]
    own = _inlined(schemas[route.operation.__name__], schemas)
    elsewhere = {*route.parameters, *_UNNAMED}
    return {
        "type": "object",
        "properties": {k: v for k, v in own["properties"].items() if k not in elsewhere},
        "required": [name for name in own.get("required", ()) if name not in elsewhere],
        "additionalProperties": False,
    }


def _inlined(part: Any, schemas: Json) -> Any:
    if isinstance(part, list | tuple):
        return [_inlined(each, schemas) for each in part]
    if not isinstance(part, dict):
        return part
    if "$ref" in part:
        return _inlined(schemas[part["$ref"]], schemas)
    if isinstance(pattern := part.get("pattern"), str):
        # JSON Schema's patterns are ECMAScript's.
        part = part | {"pattern": pattern.replace(r"\A", "^").replace(r"\Z", "$")}
    return {key: _inlined(value, schemas) for key, value in part.items()}


def _responses(route: Route, fields: Json) -> Iterator[tuple[str, Json]]:
    queues = route.answer == "Queued"
    names = {202 if queues else 200: route.answer, 417: "BadExpect"}
    if queues and "dry_run" in fields:
        names[200] = "Preview"
    if not route.public:
        names |= {400: "Bad", 401: "Unauthorized", 403: "Forbidden", 404: "Unknown"}
        names |= {409: "Conflict", 503: "Unavailable"}
    if route.body is not Body.NONE:
        names |= {408: "TooSlow", 413: "TooLarge"}
    for status, name in sorted(names.items()):
        yield str(status), {"$ref": f"#/components/responses/{name}"}
