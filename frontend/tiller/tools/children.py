"""A server's process, which has only its own environment and cannot outlive Tiller."""

import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from tiller.tools.config import ServerConfig

# Without these, `npx` and `uvx` find neither their interpreter nor their cache.
_INHERITED_VARIABLES = ("PATH", "HOME")
# Leads the server's process group. Only Tiller holds its input open, so `read` returns however
# Tiller ends, and the whole group is then signalled.
_WATCHDOG = "trap '' TERM HUP; read line; kill -TERM 0; sleep 2; kill -KILL 0"
_GRACE_SECONDS = 0.5


class ServerProcess:
    def __init__(self, config: ServerConfig) -> None:
        """Raises OSError if the command cannot be started."""
        inherited = {name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ}
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            env={"PATH": os.defpath},
            process_group=0,
        )
        try:
            self._server = subprocess.Popen(
                [os.path.expanduser(config.command), *config.args],  # noqa: PTH111
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=inherited | config.env,
                cwd=config.cwd and Path(config.cwd).expanduser(),
                process_group=self._watchdog.pid,
            )
        except BaseException:
            with self._watchdog:
                self._watchdog.kill()
            raise
        self.input, self.output = self._server.stdin, self._server.stdout

    def wait(self) -> int | None:
        """The exit status, if the server ends in a moment."""
        with suppress(subprocess.TimeoutExpired):
            return self._server.wait(_GRACE_SECONDS)
        return None

    def close(self) -> None:
        """Ends the server and all that it started. Close `input` first, which asks it to end."""
        with self._watchdog:
            for number in (signal.SIGTERM, signal.SIGKILL):
                self.wait()
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._watchdog.pid, number)
        # The server may have left the group.
        self._server.kill()
        self._server.wait()
