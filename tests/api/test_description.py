"""Requests generated from the OpenAPI description, and answers checked against it."""

import json
import re
from urllib.parse import quote, urlencode

import jsonschema
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from hypothesis_jsonschema import from_schema

from autoscaler.api import openapi, routes
from autoscaler.engine import conditions
from tests.helpers.api import BEARER, KEY, TOKEN, Api
from tests.helpers.description import check_reply, operations_of, resolved
from tests.helpers.teams import SHOP, Client, client_of, shared, shop
from tests.helpers.troubles import troubled

pytestmark = pytest.mark.slow

ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=4,
)
PHASES = Phase.explicit, Phase.generate
LATIN = st.text(st.characters(min_codepoint=32, max_codepoint=255, exclude_characters="\x7f"))
DESCRIBED = operations_of(openapi.description())


def spoiled(draw, value):
    """The value, with one part at any depth replaced by anything."""
    if not (value and isinstance(value, dict | list) and draw(st.integers(0, 5))):
        return draw(ANYTHING)
    key = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    value[key] = spoiled(draw, value[key])
    return value


def requests_for(path, operation, known, tokens):
    """Mostly as described and let in, so that they get as deep as can be."""
    parameters = [(each, from_schema(each["schema"])) for each in operation["parameters"]]
    content = operation.get("requestBody", {}).get("content")
    bodies = content and from_schema(content["application/json"]["schema"])
    if content and path.startswith("/v1/fleet"):
        bodies |= st.builds(lambda: {"clusters": [shop()]})

    @st.composite
    def request(draw):
        def sometimes(odd, usual):
            return draw(odd) if draw(st.integers(0, 4)) == 4 else usual

        target, query = path, {}
        headers = {
            "Authorization": f"Bearer {sometimes(st.sampled_from(tokens) | LATIN, tokens[0])}"
        }
        for parameter, values in parameters:
            name = parameter["name"]
            if parameter["in"] == "path":
                value = sometimes(st.text(min_size=1) | st.binary(min_size=1), known.get(name, "x"))
                target = target.replace(f"{{{name}}}", quote(value, safe=""))
            elif parameter["in"] == "header":
                headers |= sometimes(st.fixed_dictionaries({name: LATIN}), {})
                headers |= {name: "test"} if parameter.get("required") else {}
            elif name == "wait":
                query[name] = draw(st.sampled_from(["0", "0.01", "-1", "nan", "1e999", "", "x"]))
            elif parameter.get("required") or draw(st.booleans()):
                query[name] = sometimes(st.text() | st.binary() | st.integers(), draw(values))
        body = None
        if content:
            value = draw(bodies)
            value = spoiled(draw, value) if draw(st.booleans()) else value
            body = sometimes(st.binary(), json.dumps(value).encode())
            headers["Content-Type"] = sometimes(st.sampled_from(list(content)), "application/json")
        return f"{target}?{urlencode(query, doseq=True)}", body, headers

    return request()


@pytest.fixture(scope="module")
def api(tmp_path_factory, quick_redis):
    with shared(tmp_path_factory.mktemp("description"), quick_redis) as api:
        action = api.site.scale(cluster=SHOP)
        node = api.site.nodes(SHOP)[0].name
        api.known = {"cluster": SHOP, "id": action.id, "node": node, "host": "h2", "driver": "lab"}
        holders = [("admin",), ("admin", "shop"), ("sender", "research")]
        api.tokens = [*(client_of(api, *each).secret for each in holders), TOKEN]
        yield api
        for secret in *api.tokens, KEY:
            assert secret not in api.site.logs()


def test_the_document_is_well_formed(api):
    document = Client(api.address).get("/openapi.json")
    assert re.fullmatch(r"3\.1\.\d+", document["openapi"])
    assert {"title", "version"} <= document["info"].keys()
    # Every reference leads somewhere.
    components = resolved(document["components"], document)
    for schema in components["schemas"].values():
        jsonschema.Draft202012Validator.check_schema(schema)
    operations = operations_of(document)
    assert operations.keys() == {f"{each.method} {each.path}" for each in routes.ROUTES}
    assert len({each["operationId"] for each in operations.values()}) == len(routes.ROUTES)
    fields = {"operationId", "summary", "description", "parameters", "requestBody", "responses"}
    for route, operation in operations.items():
        assert operation.keys() <= fields | {"security", "x-access"}, route
        assert operation["summary"], route
        for scheme in operation.get("security", ()):
            assert scheme.keys() <= components["securitySchemes"].keys()
        parameters = [(each["in"], each["name"]) for each in operation["parameters"]]
        assert len(set(parameters)) == len(parameters), route
        in_path = [name for where, name in parameters if where == "path"]
        assert in_path == re.findall(r"\{(\w+)\}", route)
        parts = [*operation["responses"].values(), operation.get("requestBody", {"content": {}})]
        assert all(each["description"] for each in parts[:-1])
        for each in *operation["parameters"], *(c for p in parts for c in p["content"].values()):
            jsonschema.Draft202012Validator.check_schema(each["schema"])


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


@pytest.mark.parametrize("route", DESCRIBED)
def test_generated_requests_get_described_answers(api, route):
    (method, path), operation = route.split(), DESCRIBED[route]
    examples = 30 if "requestBody" in operation else 12

    @settings(max_examples=examples, phases=PHASES)
    @given(requests_for(path, operation, api.known, api.tokens))
    def answered_as_described(request):
        reply = Client(api.address).ask(method, *request)
        assert reply.status < 500, api.site.logs()[-3000:]
        check_reply(operation, reply)

    answered_as_described()
