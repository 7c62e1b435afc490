import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoscaler.drivers import Invalid
from autoscaler.drivers.openstack.driver import OpenStackDriver
from autoscaler.model.fleet import Profile
from tests.nova import OPTIONS

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["network", "x"]), inner),
    max_leaves=4,
)


def check(options):
    OpenStackDriver(cloud="none").check_profile(Profile("nova", options=OPTIONS | options))


@pytest.mark.parametrize(
    ("options", "path", "text"),
    [
        ({"admin_pass": "hush"}, ["admin_pass"], "admin_pass is not supported"),
        ({"context": {"password": "hush"}}, ["context"], "context is not supported"),
        ({"name": "web"}, ["name"], "name is not supported"),
        ({"personality": []}, ["personality"], "personality is not supported"),
        ({"networks": [{"port": "p"}]}, ["networks", 0, "port"], "only one server"),
        ({"networks": [{}]}, ["networks", 0, "network"], "Expected"),
        ({"flavour": "hush"}, ["flavour"], "allowed: flavor"),
        ({"security_groups": "hush"}, ["security_groups"], "Expected `array`"),
        ({"metadata": {"autoscaler:node": "x"}}, ["metadata", "autoscaler:node"], "not start"),
        ({"user_data": "hush" * 13000}, ["user_data"], "65535"),
        ({"flavor": None}, [], "needs a flavor"),
        ({"image": None}, [], "needs an image"),
    ],
)
def test_a_refusal_names_the_property_and_not_its_value(options, path, text):
    with pytest.raises(Invalid, match=text) as caught:
        check(options)
    assert caught.value.path == ("options", *path)
    assert "hush" not in str(caught.value)


@given(st.sampled_from(["networks", "metadata", "user_data", "block_device_mapping_v2"]), JSON)
def test_any_value_is_accepted_or_refused_under_its_own_name(key, value):
    try:
        check({key: value})
    except Invalid as error:
        path = error.path
        assert path[:2] == ("options", key)
