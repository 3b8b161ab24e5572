"""What `Engine` and `Embedder` share: one thread that owns a llama.cpp context and has a queue."""

import threading
from collections.abc import Callable

from tiller.engine.messages import EngineStopped, QueueFull
from tiller.guards import limits

_CLOSE_SECONDS = 2.0


class ModelThread:
    def __init__(self, run: Callable[[], None], name: str) -> None:
        self._wake = threading.Condition()
        self._stopped = False
        self._thread = threading.Thread(target=run, name=name, daemon=True)
        self._thread.start()

    @property
    def healthy(self) -> bool:
        return not self._stopped

    def close(self) -> None:
        """End every request with `EngineStopped`. The model stays: other threads may tokenize."""
        with self._wake:
            self._stopped = True
            self._wake.notify()
        self._interrupt()
        self._thread.join(_CLOSE_SECONDS)

    def _interrupt(self) -> None:
        """Cut short what the thread is computing, if that is possible."""

    def _check_queue(self, new_length: int, items: str) -> None:
        if self._stopped:
            raise EngineStopped("The engine has stopped.")
        if new_length > limits.MAX_QUEUE:
            raise QueueFull(f"More than {limits.MAX_QUEUE} {items} would be waiting.")
