import pytest
from starlette.datastructures import Headers

from tiller.guards import is_same_origin, origin_allowed
from tiller.guards.network import host_allowed


@pytest.mark.parametrize(
    "host",
    ["localhost:8080", "LOCALHOST.", "a.localhost", "[::1]:1", "192.0.2.7", "Box.lan:9", None],
)
def test_local_names_addresses_and_listed_names_are_allowed(host):
    assert host_allowed(host, ["box.lan:8080"])


@pytest.mark.parametrize(
    "host",
    ["evil.example", "localhost.evil.example", "127.0.0.1.evil.example", "", "[", "xbox.lan"],
)
def test_other_hosts_need_the_wildcard(host):
    assert not host_allowed(host, ["box.lan"])
    assert host_allowed(host, ["*"])


@pytest.mark.parametrize(
    ("origin", "allowed"),
    [
        ("http://localhost:5173", True),
        ("https://127.0.0.1", True),
        ("https://pad.example", True),
        ("http://pad.example", False),
        ("http://localhost.evil.example", False),
        ("http://192.0.2.7", False),
        ("null", False),
    ],
)
def test_origins_are_local_or_listed(origin, allowed):
    assert origin_allowed(origin, ["https://Pad.example/"]) is allowed


@pytest.mark.parametrize(
    ("headers", "same"),
    [
        ({}, True),
        ({"origin": "http://box:1"}, True),
        ({"origin": "http://box:2"}, False),
        ({"origin": "null"}, False),
        ({"origin": "https://public.example", "sec-fetch-site": "same-origin"}, True),
        ({"sec-fetch-site": "same-site"}, False),
    ],
)
def test_same_origin(headers, same):
    assert is_same_origin(Headers({"host": "box:1", **headers})) is same
