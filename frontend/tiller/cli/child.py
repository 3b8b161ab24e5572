"""The router's child process for one model: a `tiller backend` that admits only the router."""

import logging
import os
import sys
import threading
from typing import NoReturn

import click

from tiller.cli.backend import BACKEND_FLAGS, BackendRunner
from tiller.cli.network import ListenOptions
from tiller.cli.parsing import Command, Flags
from tiller.guards import KeyRing
from tiller.llama.rpc_client import WorkerUnavailable, watch_workers
from tiller.processes.child import connect
from tiller.protocol.devices import DeviceUse, describe_devices
from tiller.router.child_auth import ChildAuthMiddleware

logger = logging.getLogger("tiller.cli.child")


def main() -> None:
    receive, send = connect()
    key = receive()["key"]

    def serve(flags: Flags) -> None:
        listen = ListenOptions(flags)
        backend = BackendRunner(flags, listen, KeyRing())

        def ready(devices: list[DeviceUse]) -> None:
            logger.info("%s runs on %s.", flags["model"].name, describe_devices(devices))
            send({"url": listen.origin, "devices": [each.model_dump() for each in devices]})

        def end_when_told() -> None:
            receive()
            backend.close_engine()
            os._exit(0)

        threading.Thread(target=end_when_told, daemon=True).start()
        if flags["rpc"]:
            watch_workers(lambda lost: fail(str(lost), 1, lost), flags["rpc_timeout"])
        backend.run(ChildAuthMiddleware(backend, key), "", ready)

    def fail(message: str, status: int, cause: BaseException | None) -> NoReturn:
        send({"error": message, "needs_worker": isinstance(cause, WorkerUnavailable)})
        os._exit(status)

    arguments = [*sys.argv[1:], "--host", "127.0.0.1", "--port", "0"]
    try:
        Command(serve, BACKEND_FLAGS).main(arguments, "tiller backend", standalone_mode=False)
    except click.ClickException as error:
        fail(error.format_message(), error.exit_code, error.__cause__)


if __name__ == "__main__":
    main()
