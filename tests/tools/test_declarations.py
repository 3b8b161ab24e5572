"""The operator's JSON, and the flags that take it."""

import json

import click
import pytest

from tiller.cli import serve
from tiller.cli.mcp_flags import mcp_servers
from tiller.cli.router_flags import command_line_arguments
from tiller.guards import KeyRing
from tiller.tools.config import ConfigError, read_servers


def read(**entries):
    return read_servers(json.dumps({"mcpServers": entries}))


def test_a_file_of_another_program_is_read(caplog):
    entries = {
        "My Files": {"command": "npx", "args": ["-y", "files"], "autoApprove": ["write"]},
        "old": {"type": "sse", "url": "http://127.0.0.1:1/sse", "disabled": True},
        "remote": {"type": "http", "url": "http://127.0.0.1:1/mcp", "disabled": False},
    }
    assert list(read(**entries)) == ["My_Files", "remote"]
    assert caplog.messages == ["These keys of the MCP server My Files have no effect: autoApprove."]


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({}, 'either "command" or "url"'),
        ({"command": "a", "url": "http://127.0.0.1:1"}, 'either "command" or "url"'),
        ({"url": "file:///secret"}, '"url" must be an address'),
        ({"url": "http://127.0.0.1:1", "type": "sse"}, "type: Input should be 'stdio', 'http'"),
        ({"url": "http://127.0.0.1:1", "env": {"A": "secret"}}, '"env" does not go with'),
        ({"url": "http://127.0.0.1:1", "headers": {"A": "secret\nB: c"}}, "one line of ASCII"),
        ({"command": "a", "args": "secret"}, "args: Input should be a valid list"),
        ({"command": "a", "env": {"A": "${env:NOT_SET_HERE}"}}, "NOT_SET_HERE is not set"),
        ({"command": "a", "timeout_ms": 0}, "timeout_ms"),
        ("secret", "valid dictionary"),
    ],
)
def test_a_bad_entry_is_named_without_its_values(entry, cause):
    with pytest.raises(ConfigError) as refusal:
        read(time=entry)
    message = str(refusal.value)
    assert '"time"' in message and cause in message and "secret" not in message


def checked(keys=(), *, is_loopback=True, allow=False, **entry):
    flags = {"mcp_servers_config": None, "mcp_servers_json": read(s={"command": "a", **entry})}
    return mcp_servers(flags | {"allow_unauthenticated_tools": allow}, KeyRing(keys), is_loopback)[
        "s"
    ]


def test_an_open_port_needs_a_key_or_the_flag():
    with pytest.raises(click.UsageError, match="--allow-unauthenticated-tools"):
        checked(is_loopback=False)
    assert checked(is_loopback=False, allow=True).allows("")
    assert checked([("", "key")], is_loopback=False).allows("")


def test_named_keys_need_a_list_of_users():
    keys = [("ada", "one"), ("bo", "two")]
    with pytest.raises(click.UsageError, match="Say who may use the MCP server s"):
        checked(keys)
    assert [checked(keys, users=["ada"]).allows(name) for name in ("ada", "bo", "")] == [
        True,
        False,
        False,
    ]
    assert checked(keys, users=["*"]).allows("bo")


def test_the_file_is_the_chats_and_no_models(stand_in, tmp_path):
    (path := tmp_path / "mcp.json").write_text(stand_in.declaration(), encoding="utf-8-sig")
    words = ["--mcp-servers-config", str(path), "--no-ui"]
    with serve.command.make_context("tiller serve", words) as context:
        assert context.params["mcp_servers_config"] == stand_in.servers()
        assert not command_line_arguments(context)
        with pytest.raises(click.UsageError, match="are for the chat"):
            serve.run_serve(context.params)
