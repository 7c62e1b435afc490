"""Reads the OpenAPI document that an API serves, and checks replies against it."""

import jsonschema


def resolved(part, whole):
    if isinstance(part, list):
        return [resolved(each, whole) for each in part]
    if not isinstance(part, dict):
        return part
    if "$ref" in part:
        _, _, kind, name = part["$ref"].split("/")
        return resolved(whole["components"][kind][name], whole)
    return {key: resolved(value, whole) for key, value in part.items()}


def operations_of(document):
    """Returns each operation by "METHOD PATH", with no reference left in it."""
    return {
        f"{method.upper()} {path}": resolved(operation, document)
        for path, methods in document["paths"].items()
        for method, operation in methods.items()
    }


def check_reply(operation, reply):
    assert str(reply.status) in operation["responses"], reply
    content = operation["responses"][str(reply.status)]["content"]
    schema = content[reply.headers.get_content_type()]["schema"]
    jsonschema.Draft202012Validator(schema).validate(reply.body)
