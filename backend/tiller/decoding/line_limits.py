"""Ends a code completion at a line: one that is indented too little, or comes too late."""

import time

from tiller.settings import GenerationSettings


class LineLimits:
    def __init__(self, settings: GenerationSettings) -> None:
        self._min_indent = settings.n_indent
        self._seconds = settings.t_max_predict_ms / 1000
        self._started: float | None = None
        self._length = 0
        self._indent: int | None = None
        """The blanks that the current line has so far, or None once it has anything else."""
        self.cut: int | None = None
        """The offset of the first byte that stands left of `n_indent`, once there is one."""
        self.is_late = False
        """Whether the last token ends a line after `t_max_predict_ms`."""

    def push(self, piece: bytes) -> None:
        now = time.monotonic()
        self._started = self._started or now
        self.is_late = b"\n" in piece and 0 < self._seconds < now - self._started
        for offset, byte in enumerate(piece if self._min_indent else b"", self._length):
            if self._indent is not None and byte in b" \t":
                self._indent += 1
            elif self._indent is not None and self._indent < self._min_indent:
                self.cut = offset
                return
            else:
                self._indent = 0 if byte in b"\n" else None
        self._length += len(piece)
