"""Run the real `tiller` command on a free loopback port."""

import os
import signal
import socket
import ssl
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx

from tests.support.forking import ForkedTiller

TILLER = [sys.executable, "-m", "tiller"]
# Options of httpx for loopback: no proxy, and no 25 ms spent on loading certificates.
PLAIN_HTTP = {"trust_env": False, "verify": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}


def free_port() -> int:
    """A port that the system gives to no other process for the next minute.

    A closed connection leaves the port in TIME_WAIT, where only a server that names it can bind.
    """
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
        with socket.create_connection(address):
            listener.accept()[0].close()
    return address[1]


def clean_environment(**extra: str) -> dict[str, str]:
    """The environment without the variables that would configure Tiller behind a test's back."""
    ours = ("LLAMA_", "TILLER_")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    # No prompt may reach the user's own cache folder. A `Server` has a folder to itself.
    return kept | {"TILLER_CACHE_DISK": "0", "TILLER_CACHE_DISK_PATH": os.devnull} | extra


def run_tiller(*arguments, env=None) -> subprocess.CompletedProcess:
    """Run a forked `tiller` to its end."""
    with tempfile.TemporaryDirectory() as folder:
        output, errors = Path(folder, "output"), Path(folder, "errors")
        words = [*map(str, arguments)]
        process = ForkedTiller(words, env or clean_environment(), stdout=output, stderr=errors)
        try:
            status = process.wait(timeout=120)
        finally:
            process.kill()
        return subprocess.CompletedProcess(words, status, output.read_text(), errors.read_text())


def wait_until(condition, what: str, timeout: float = 60):
    """Poll `condition` and return its first true value."""
    deadline, pause = time.monotonic() + timeout, 0.002
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Gave up waiting until {what}")
        time.sleep(pause)
        pause = min(2 * pause, 0.03)
    return value


def answers(url: str) -> bool:
    try:
        return httpx.get(url, **PLAIN_HTTP).status_code == 200
    except httpx.TransportError:
        return False


class Server:
    """A `tiller` process that is healthy once constructed, and stopped on leaving `with`.

    `Server("backend", "-m", path, "-c", 256)`: the first argument is the command. The port, a
    temporary data and cache folder and one thread are supplied, and later flags override them.

    The process is forked from one that has imported Tiller, unless `program` names a command.
    `ForkedTiller` explains `fork_models`.
    """

    def __init__(
        self,
        command,
        *flags,
        port=None,
        data_dir=None,
        env=None,
        wait=True,
        program=None,
        fork_models=False,
    ):
        self._scratch = tempfile.TemporaryDirectory(prefix="tiller-")
        self._log_path = Path(self._scratch.name, "log")
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.data_dir = Path(data_dir or Path(self._scratch.name, "data"))
        self._health_path = "/ui/health" if command == "frontend" else "/health"

        supplied = ["--port", self.port]
        if command != "backend":
            supplied += ["--data-dir", self.data_dir]
        if command != "frontend":
            supplied += ["--threads", 1]
        self._program, self._fork_models = program, fork_models
        self._arguments = [command, *map(str, [*supplied, *flags])]
        self.cache_dir = Path(self._scratch.name, "cache")
        caching = {"TILLER_CACHE_DISK": "1024", "TILLER_CACHE_DISK_PATH": str(self.cache_dir)}
        self._environment = clean_environment(**((env or {}) | caching))
        self.client = httpx.Client(base_url=self.url, timeout=120, **PLAIN_HTTP)
        self.start(wait=wait)

    @property
    def log(self) -> str:
        """Everything that the process has printed."""
        return self._log_path.read_text(errors="replace")

    def start(self, *, wait=True):
        """Start the process; after `stop`, again on the same port and data."""
        with self._log_path.open("ab") as log:
            if self._program:
                command = [*self._program, *self._arguments]
                self.process = subprocess.Popen(
                    command, env=self._environment, stdout=log, stderr=log
                )
            else:
                self.process = ForkedTiller(
                    self._arguments,
                    self._environment,
                    stdout=self._log_path,
                    stderr=self._log_path,
                    fork_models=self._fork_models,
                )
        if wait:
            try:
                wait_until(self._is_healthy, "tiller is healthy", timeout=120)
            except BaseException as error:
                self.stop(signal.SIGKILL)
                error.add_note(self.log)
                raise

    def stop(self, how=signal.SIGTERM) -> int:
        """Signal the process and return its exit status."""
        self.process.send_signal(how)
        try:
            return self.process.wait(timeout=15)
        finally:
            self.process.kill()

    def close(self):
        self.client.close()
        self.stop()
        self._scratch.cleanup()

    def _is_healthy(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"tiller exited with {self.process.returncode}")
        return answers(self.url + self._health_path)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()
