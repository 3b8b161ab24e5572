"""The flags that every server takes, and the socket that it listens on."""

import errno
import ipaddress
import logging
import os
import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import click

from tiller.cli.parsing import Flag, Flags, as_cli_error, comma_list, user_path
from tiller.guards import KeyRing, KeyRingError


def _prefix(text: str) -> str:
    prefix = f"/{text.strip('/')}".rstrip("/")
    if not re.fullmatch(r"(/[\w~-][\w.~-]*)*", prefix, re.ASCII):
        raise click.BadParameter(f"{text} is not a plain path such as /llm.")
    return prefix


_network = partial(Flag, "Network")
_access = partial(Flag, "Access")

SERVER_FLAGS = [
    _network("--host", "Address to listen on.", default="127.0.0.1", env=True),
    _network(
        "--port",
        "Port to listen on. 0 picks a free one.",
        default=8080,
        type=click.IntRange(0, 65535),
        metavar="N",
        env=True,
    ),
    _network(
        "--api-prefix",
        "The sub-path that a proxy serves Tiller under, such as /llm.",
        default="",
        type=_prefix,
        metavar="PATH",
        env=True,
    ),
    _network(
        "-to --timeout",
        "Drop a client that takes no data for this long (on Linux).",
        default=3600,
        type=click.IntRange(0, 2_000_000),
        metavar="SECONDS",
        env=True,
    ),
    _network(
        "-v --verbose --log-verbose", "Log more, llama.cpp's own messages included.", is_flag=True
    ),
    _access(
        "--api-key",
        "Keys for the API and the chat's sign-in. Each name has its own chats.",
        multiple=True,
        metavar="[NAME:]KEY,...",
        envvar="LLAMA_API_KEY",
    ),
    _access(
        "--api-key-file",
        "A file of API keys, one to a line.",
        multiple=True,
        type=user_path,
        metavar="FILE",
        env=True,
    ),
    _access(
        "--allowed-hosts",
        "Host names that Tiller answers to, besides localhost and IP addresses. * is any.",
        multiple=True,
        metavar="NAME,...",
        envvar="TILLER_ALLOWED_HOSTS",
    ),
]


class ListenOptions:
    """A server's address, API keys and allowed hosts.

    Creating this binds the port, so that a taken port is found before any download. Connections
    are refused until `listen`.
    """

    def __init__(self, flags: Flags) -> None:
        logging.getLogger("tiller").setLevel(logging.DEBUG if flags["verbose"] else logging.INFO)
        with as_cli_error(KeyRingError):
            self.keys = KeyRing.load(flags["api_key"], flags["api_key_file"])
        self.prefix: str = flags["api_prefix"]
        self.allowed_hosts = comma_list(flags["allowed_hosts"])
        self._host: str = flags["host"].strip("[]") or "127.0.0.1"
        self._port: int = flags["port"]
        with self._socket_errors_explained():
            self._socket = _bind(self._host, self._port, flags["timeout"])
        address, self._port, *_ = self._socket.getsockname()
        self._address = ipaddress.ip_address(address)
        self.allowed_hosts.append(self._host)
        if not self._address.is_loopback and not self.keys:
            click.echo(
                f"Warning: listening on {self._host} without a key, so anyone who can reach this "
                "port can use the model and read every chat. Set --api-key.",
                err=True,
            )

    @property
    def is_loopback(self) -> bool:
        return self._address.is_loopback

    @property
    def origin(self) -> str:
        """The URL at which this machine reaches the server."""
        if self._address.version == 6:
            host = "[::1]" if self._address.is_unspecified else f"[{self._address}]"
        else:
            host = "127.0.0.1" if self._address.is_unspecified else str(self._address)
        return f"http://{host}:{self._port}"

    def listen(self) -> socket.socket:
        with self._socket_errors_explained():
            self._socket.listen()
        return self._socket

    @contextmanager
    def _socket_errors_explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, UnicodeError) as error:
            if isinstance(error, OSError) and error.errno == errno.EADDRINUSE:
                problem = f"Port {self._port} is in use; choose another with --port."
            else:
                cause = getattr(error, "strerror", "no such host")
                problem = f"Cannot listen on {self._host}, port {self._port}: {cause}."
            raise click.ClickException(problem) from error


def _bind(host: str, port: int, timeout: int) -> socket.socket:
    # IPv4 first, since that is where clients look for "localhost".
    family, kind, protocol, _, address = min(
        socket.getaddrinfo(host, port, type=socket.SOCK_STREAM), key=lambda entry: entry[0]
    )
    # asyncio turns off Nagle's delay only on sockets that name TCP as their protocol.
    listener = socket.socket(family, kind, protocol or socket.IPPROTO_TCP)
    if os.name == "posix":
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, timeout * 1000)
    listener.bind(address)
    return listener
