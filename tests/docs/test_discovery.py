"""Checks the example of service discovery, and its labels."""

import yaml

from autoscaler.operations import nodes
from tests.docs.pages import ROOT, blocks, quoted, read, rows

PAGE = read("how-to/monitor.md")


def test_the_page_shows_the_sample_of_service_discovery():
    (shown,) = (content for _, content in blocks(PAGE) if "http_sd_configs" in content)
    sample = (ROOT / "etc/prometheus/discovery.yml").read_text()
    assert yaml.safe_load(shown) == yaml.safe_load(sample)


def test_every_label_of_a_target_is_listed():
    class Node(dict):
        def __missing__(self, key):
            return key

    listed = {name for row in rows(PAGE, "Label") for name in quoted(row[0])}
    assert listed == nodes._labels(Node(), "shop").keys()
