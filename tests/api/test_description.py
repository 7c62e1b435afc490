"""Requests generated from the OpenAPI description, and answers checked against it."""

import json
import re
from urllib.parse import quote, urlencode

import jsonschema
import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st
from hypothesis_jsonschema import from_schema

from autoscaler.api.routes import routes
from autoscaler.engine import conditions
from tests.helpers.api import BEARER, KEY, TOKEN, Api
from tests.helpers.fleets import cluster
from tests.helpers.troubles import troubled

pytestmark = pytest.mark.slow

ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=4,
)
PHASES = Phase.explicit, Phase.generate
LATIN = st.text(st.characters(min_codepoint=32, max_codepoint=255, exclude_characters="\x7f"))


def resolved(part, whole):
    if isinstance(part, list):
        return [resolved(each, whole) for each in part]
    if not isinstance(part, dict):
        return part
    if "$ref" in part:
        _, _, kind, name = part["$ref"].split("/")
        return resolved(whole["components"][kind][name], whole)
    return {key: resolved(value, whole) for key, value in part.items()}


def spoiled(draw, value):
    """The value, with one part at any depth replaced by anything."""
    if not (value and isinstance(value, dict | list) and draw(st.integers(0, 5))):
        return draw(ANYTHING)
    key = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    value[key] = spoiled(draw, value[key])
    return value


def requests_for(path, operation, signature):
    """Mostly as described and let in, so that they get as deep as can be."""
    parameters = [(each, from_schema(each["schema"])) for each in operation.get("parameters", [])]
    content = operation.get("requestBody", {}).get("content")
    bodies = content and from_schema(content["application/json"]["schema"])

    @st.composite
    def request(draw):
        def sometimes(odd, usual):
            return draw(odd) if draw(st.integers(0, 4)) == 4 else usual

        target, query = path, {"signature": sometimes(st.text(), signature)}
        headers = sometimes(st.fixed_dictionaries({}, optional={"Authorization": LATIN}), BEARER)
        for parameter, values in parameters:
            name = parameter["name"]
            if parameter["in"] == "path":
                value = sometimes(values | st.text(min_size=1), "web")
                target = target.replace(f"{{{name}}}", quote(value, safe=""))
            elif parameter["in"] == "header":
                headers = headers | {name: draw(LATIN)}
            elif draw(st.booleans()):
                query[name] = draw(values | st.text())
        body = None
        if content:
            value = draw(bodies)
            value = spoiled(draw, value) if draw(st.booleans()) else value
            body = sometimes(st.binary(), json.dumps(value).encode())
        return f"{target}?{urlencode(query)}", body, headers

    return request()


def test_the_answers_of_a_deployment_in_trouble_are_as_described(deploy):
    api = Api(deploy).start()
    troubled(api.site)
    description = api.ask("GET", "/openapi.json").body
    paths = resolved(description["paths"], description)

    def described(method, path, status=200, headers=BEARER):
        answer = api.ask(method.upper(), path.format(cluster="web"), headers=headers)
        assert answer.status == status
        content = paths[path][method]["responses"][str(status)]["content"]
        jsonschema.validate(answer.body, content["application/json"]["schema"])
        return answer.body

    rows = {row["name"]: row for row in described("get", "/v1/clusters")}
    assert (rows["torn"]["size"], rows["torn"]["conditions"][0]["code"]) == (None, "fault")
    (node,) = described("get", "/v1/clusters/{cluster}/nodes")
    assert (node["health"], node["healthy"]) == ("unknown", True)
    schemas = description["components"]["schemas"]
    assert node.keys() == schemas["Node"]["properties"].keys()
    assert rows["web"].keys() == schemas["Cluster"]["properties"].keys()
    assert schemas["Condition"]["properties"]["code"]["examples"] == list(conditions.CODES)
    overview = described("get", "/v1/overview")
    assert [each["host"] for each in overview["unreachable"]] == [node["host"]]
    assert list(overview["dropped"]) == schemas["Overview"]["properties"]["dropped"]["required"]
    described("get", "/v1/clusters/{cluster}/history")
    for path in "/v1/alarms", "/v1/clusters/{cluster}/scale-out":
        described("post", path, 417, BEARER | {"Expect": "wonders"})


def test_generated_requests_get_described_answers_and_leave_no_secret_in_a_log(deploy):
    api = Api(deploy).start()
    site = api.site.apply(cluster(driver="noop")).up()
    assert site.scale().change == 1
    signature = api.signed().partition("=")[2]
    description = api.ask("GET", "/openapi.json", headers={}).body
    paths = resolved(description["paths"], description)
    served = {
        (route.method.lower(), re.sub(r":\[.*?\}\}", "}", route.path).replace(choice, action))
        for route in routes
        for choice in ["{action:scale-out|scale-in}"]
        for action in ("scale-out", "scale-in")
    }
    assert served == {(method, path) for path in paths for method in paths[path]}
    for command, path in (["status"], ""), (["history", "web"], "/web/history"):
        assert api.ask("GET", f"/v1/clusters{path}").body == site.rows(*command)

    def check(method, path):
        operation, seen = paths[path][method], set()

        @settings(max_examples=60 if method == "post" else 15, phases=PHASES)
        # Few generated requests lack both the token and the signature.
        @example((path.format(cluster="web"), None, {}))
        @given(requests_for(path, operation, signature))
        def answered_as_described(request):
            status, body = api.ask(method.upper(), *request)
            seen.add(status)
            assert status < 500
            (content,) = operation["responses"][str(status)]["content"].values()
            jsonschema.Draft202012Validator(content["schema"]).validate(body)

        answered_as_described()
        assert seen >= ({202, 400, 401} if method == "post" else {200})

    for method, path in sorted(served):
        check(method, path)
    # The worker has then read all that was let in, and `deploy` looks for its tracebacks.
    site.scale("resize", size=0)
    for secret in TOKEN, KEY, signature, "guest:guest":
        assert secret not in site.logs()
