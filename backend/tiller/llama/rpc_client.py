"""Connects to RPC workers, and notices when one is lost.

llama.cpp alone would wait for ever on a worker that is busy, frozen or gone, and abort the process
without naming a worker that has ended.
"""

import ctypes
import os
import socket
import struct
import sys
import threading
import time
from collections.abc import Callable
from functools import cache
from typing import NoReturn

import psutil

from tiller.llama.devices import Device, Handle
from tiller.llama.library import LlamaError, checked, ggml_function, lib, start

_ANSWER_SECONDS = 5
_WATCH_SECONDS = 0.2
# Command 14, the length of its argument, and an argument that offers no transport besides TCP.
_HELLO = struct.pack("<BQ24x", 14, 24)
_HELLO_ANSWER_START = struct.pack("<Q", 28)
# A silent peer is given up after half a minute: by keep-alive probes on an idle connection, and
# otherwise by the number of Linux's tries to send a packet, which come at doubling intervals.
_KEEP_ALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPALIVE": 10, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 4}
_MOST_UNANSWERED_TRIES = 7
# The milliseconds since data was last sent and last received, in Linux's struct tcp_info.
_LAST_DATA = struct.Struct("44xI4xI")
# Part of llama.cpp's last words when it cannot send to a worker or receive from it.
_FAILED_EXCHANGE = b"Remote RPC server crashed"

_AbortCallback = ctypes.CFUNCTYPE(None, ctypes.c_char_p)
_connections: dict[str, socket.socket] = {}
# How long llama.cpp waits to send to a worker, or to hear from it. 0 is for ever.
_timeout_seconds = 0


class WorkerUnavailable(LlamaError):
    """A worker does not answer now, and may later."""


def require_rpc() -> None:
    start()
    if not lib.llama_supports_rpc():
        raise LlamaError(
            "This build of llama.cpp has no RPC backend. "
            "Use scripts/run, or build with -DGGML_RPC=ON in CMAKE_ARGS."
        )


def check_worker(address: str) -> None:
    """Raise `WorkerUnavailable` unless the worker would take a client now."""
    try:
        # A busy worker is sent nothing: ggml-rpc-server dies if it answers a client that has left.
        _exchange(address, b"")
        if _exchange(address, _HELLO).startswith(_HELLO_ANSWER_START):
            return
        fault = "does not answer as a worker of this version of llama.cpp"
    except TimeoutError:
        fault = "does not answer: it is off or frozen, or serves another model"
    except OSError as error:
        fault = f"cannot be reached ({error.strerror})"
    raise WorkerUnavailable(f"The worker at {address} {fault}.")


def _exchange(address: str, request: bytes) -> bytes:
    host, _, port = address.partition(":")
    # llama.cpp has only IPv4.
    with socket.socket(socket.AF_INET) as connection:
        connection.settimeout(_ANSWER_SECONDS)
        connection.connect((host, int(port)))
        connection.sendall(request)
        connection.shutdown(socket.SHUT_WR)
        with connection.makefile("rb") as answer:
            return answer.read(len(_HELLO) * 2)


@cache
def connect(address: str) -> tuple[Device, ...]:
    """The worker's devices. This process holds the worker from now on."""
    require_rpc()
    check_worker(address)
    # For -sm tensor, a worker would otherwise open a second port, on all of its addresses.
    os.environ["GGML_RPC_NO_COMM"] = "1"
    add = ggml_function("ggml_backend_rpc_add_server", Handle, ctypes.c_char_p)
    count = ggml_function("ggml_backend_reg_dev_count", ctypes.c_size_t, Handle)
    get = ggml_function("ggml_backend_reg_dev_get", Handle, Handle, ctypes.c_size_t)
    registry = checked(add(address.encode()), f"Cannot use the worker at {address}")
    devices = tuple(Device(get(registry, index)) for index in range(count(registry)))

    # llama.cpp keeps one connection to a worker for as long as any of its backends exists.
    earlier = psutil.Process().net_connections("tcp4")
    ggml_function("ggml_backend_dev_init", Handle, Handle, ctypes.c_char_p)(devices[0].handle, None)
    known = {(each.laddr, each.raddr) for each in earlier}
    for each in psutil.Process().net_connections("tcp4"):
        is_new = (each.laddr, each.raddr) not in known
        if is_new and each.raddr and each.raddr.port == int(address.partition(":")[2]):
            connection = _connections[address] = with_keep_alive(each.fd)
            timeval = struct.pack("ll", _timeout_seconds, 0)
            for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
                connection.setsockopt(socket.SOL_SOCKET, option, timeval)
            return devices
    raise WorkerUnavailable(f"The worker at {address} was lost.")


def with_keep_alive(descriptor: int) -> socket.socket:
    """A duplicate of one of llama.cpp's sockets, which then fails if its peer falls silent."""
    duplicate = socket.fromfd(descriptor, socket.AF_INET, socket.SOCK_STREAM)
    duplicate.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEP_ALIVE.items():
        if hasattr(socket, name):
            duplicate.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return duplicate


def watch_workers(end_process: Callable[[WorkerUnavailable], NoReturn], timeout: int) -> None:
    """Call `end_process`, in another thread, as soon as a worker is lost, even an idle one.

    A frozen worker's machine still acknowledges packets, so only an answer that takes longer than
    `timeout` seconds shows it. Call this before `connect`.
    """
    global _timeout_seconds
    _timeout_seconds = timeout
    ending = threading.Lock()

    def end(message: str) -> NoReturn:
        with ending:
            end_process(WorkerUnavailable(message))

    def check() -> None:
        for address, connection in _connections.copy().items():
            if _is_lost(connection):
                end(f"The worker at {address} was lost.")

    def before_abort(message: bytes) -> None:
        check()
        silent = _silent_workers()
        if timeout and silent and _FAILED_EXCHANGE in message:
            end(
                f"The worker at {' or '.join(silent)} has not answered for {timeout} s. "
                "If it is slow and not frozen, raise --rpc-timeout."
            )
        print(message.decode(errors="replace"), file=sys.stderr, flush=True)

    def watch() -> None:
        # This frame never ends, and so keeps the callback alive.
        callback = _AbortCallback(before_abort)
        ggml_function("ggml_set_abort_callback", Handle, _AbortCallback)(callback)
        while True:
            check()
            time.sleep(_WATCH_SECONDS)

    threading.Thread(target=watch, name="tiller-workers", daemon=True).start()


def _is_lost(connection: socket.socket) -> bool:
    if sys.platform == "linux":
        *_, retransmissions, probes = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 4)
        if max(retransmissions, probes) >= _MOST_UNANSWERED_TRIES:
            return True
    try:
        return not connection.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
    except OSError as error:
        return not isinstance(error, BlockingIOError)


def _silent_workers() -> list[str]:
    """The workers that have not answered their last request within the timeout."""
    if sys.platform != "linux":
        return list(_connections)
    unanswered: list[str] = []
    unclear: list[str] = []
    for address, connection in _connections.copy().items():
        info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _LAST_DATA.size)
        since_sent, since_received = _LAST_DATA.unpack(info)
        # These counts are in the kernel's ticks, and a quick answer comes in its request's tick.
        if since_received >= max(since_sent, 900 * _timeout_seconds):
            (unanswered if since_received > since_sent else unclear).append(address)
    return unanswered or unclear
