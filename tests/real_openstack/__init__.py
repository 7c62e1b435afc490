"""Tests against real Nova, Placement and Keystone. `tox -e openstack` runs them."""
