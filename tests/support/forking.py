"""Start `tiller` by forking a process that has imported it, which saves seconds on each start."""

import ctypes
import importlib
import multiprocessing.connection
import multiprocessing.forkserver
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import SimpleNamespace

from tiller.llama.kernels.building import KernelError, library_for, usable_instruction_sets

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tests.support.preloading", __name__])
_ROUTERS_CHILDREN = ("tiller.cli.child", "tiller.engine.estimator")


class _Forked:
    """A process of its own, with the part of `subprocess.Popen` that is used here. Thread-safe."""

    def __init__(self, target, *arguments):
        self._process = _CONTEXT.Process(target=target, args=arguments)
        self._process.start()
        # multiprocessing would poll the process from any thread that starts another.
        multiprocessing.process._children.discard(self._process)
        self._polling = threading.Lock()
        self.pid = self._process.pid

    @property
    def returncode(self):
        with self._polling:
            return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        if self.returncode is None:
            multiprocessing.connection.wait([self._process.sentinel], timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired("tiller", timeout)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


class ForkedTiller(_Forked):
    def __init__(self, arguments, environment, *, stdout: Path, stderr: Path, fork_models=False):
        """The process appends its output to the files `stdout` and `stderr`.

        With `fork_models`, a router's models and estimates are forked too. They are then not its
        children, so a test that inspects processes leaves that out.
        """
        _compile_kernels()
        super().__init__(_run_command, arguments, environment, stdout, stderr, fork_models)


class _ForkedChild(_Forked):
    """A child of the router, with a pipe in each direction."""

    def __init__(self, module, arguments, environment, log):
        (its_input, to_child), (from_child, its_output) = _CONTEXT.Pipe(False), _CONTEXT.Pipe(False)
        with its_input, to_child, from_child, its_output:
            super().__init__(_run_child, module, arguments, environment, log, its_input, its_output)
            self.stdin = os.fdopen(os.dup(to_child.fileno()), "wb")
            self.stdout = os.fdopen(os.dup(from_child.fileno()), "rb")

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.wait()
        self.stdout.close()
        self.stdin.close()


@cache
def _compile_kernels():
    """The first server would compile them, within the time that a test allows for its start."""
    for instruction_set in usable_instruction_sets()[:1]:
        with suppress(KernelError):
            library_for(instruction_set)


def _run_command(arguments, environment, stdout, stderr, fork_models):
    from tiller.cli import main

    _become(arguments, environment, stdout, stderr)
    if fork_models:
        _fork_routers_children(stderr)
    status = 0
    try:
        main()
    except SystemExit as exit:
        status = exit.code
    # multiprocessing would skip the clean-up of a normal exit, which tests must see succeed.
    ctypes.pythonapi.Py_Exit(status)


def _run_child(module, arguments, environment, log, its_input, its_output):
    _become(arguments, environment, log, log)
    os.dup2(its_input.fileno(), 0)
    os.dup2(its_output.fileno(), 1)
    importlib.import_module(module).main()


def _become(arguments, environment, stdout, stderr):
    for path, stream in (stdout, sys.stdout), (stderr, sys.stderr):
        with path.open("ab") as file:
            os.dup2(file.fileno(), stream.fileno())
    os.environ.clear()
    os.environ.update(environment)
    # huggingface_hub reads its address and its cache from the environment on import.
    importlib.reload(importlib.import_module("huggingface_hub.constants"))
    sys.argv = ["tiller", *arguments]


def _fork_routers_children(log):
    from tiller.processes import parent

    def start(command, **options):
        match command:
            case [_, "-P", "-m", module, *arguments] if module in _ROUTERS_CHILDREN:
                errors = Path(os.devnull) if options["stderr"] == subprocess.DEVNULL else log
                return _ForkedChild(module, arguments, options["env"], errors)
        return subprocess.Popen(command, **options)

    parent.subprocess = SimpleNamespace(**vars(subprocess) | {"Popen": start})
    # Use the fork server that this process came from, rather than start another.
    multiprocessing.forkserver._forkserver.ensure_running = lambda: None
