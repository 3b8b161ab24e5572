"""Sizes the chunks in which prompts are read, from measured time."""

import time

# Seconds of prefill per step. They bound a running stream's stall, and a newcomer's wait.
_SECONDS_BUSY = 0.15
_SECONDS_ALONE = 0.5
# llama.cpp's CPU attention has a faster kernel for whole blocks of this many tokens.
_BLOCK = 64
_MIN_CHUNK = 16
# After an aborted chunk, chunks stay short for this many times the time that was lost. So a prompt
# advances however often it is interrupted, as an editor's is by each key.
_BACKOFF = 5


class ChunkSizes:
    def __init__(self) -> None:
        self._seconds_per_token = _SECONDS_ALONE / _BLOCK
        self._short_until = 0.0

    def record(self, rows: int, seconds: float) -> None:
        if rows >= _MIN_CHUNK:
            self._seconds_per_token = (self._seconds_per_token + seconds / rows) / 2

    def record_abort(self, seconds: float) -> None:
        self._short_until = time.monotonic() + _BACKOFF * seconds

    @property
    def is_backing_off(self) -> bool:
        return time.monotonic() < self._short_until

    def beside_streams(self) -> int:
        size = int(_SECONDS_BUSY / self._seconds_per_token)
        return size // _BLOCK * _BLOCK or max(_MIN_CHUNK, size // 4 * 4)

    def alone(self, backlog: int) -> int:
        size = max(1, int(_SECONDS_ALONE / self._seconds_per_token) // _BLOCK) * _BLOCK
        # A remainder of less than a block would take the slow kernel, at the longest context.
        return backlog if backlog < size + _BLOCK else size
