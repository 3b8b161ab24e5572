"""Searches one reply's growing text for the request's banned phrases and patterns."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile

from tiller.decoding.interface import DecodeRequest
from tiller.guards.bans import (
    Match,
    PatternError,
    Search,
    TextWindow,
    pattern_searches,
    phrase_searches,
)
from tiller.settings import SettingError

# The longest match, in characters. A pattern such as `a.*z` is not followed any further.
MAX_MATCH_LENGTH = 2048
# Matching blocks the engine's thread, so it has a time budget. Real lists use 1% of its refill.
MAX_MATCHING_SECONDS = 0.5
_SECONDS_REFILL_PER_TOKEN = 0.005
# How many bytes before the end of the prompt's last line a pattern's match may begin.
_PROMPT_LOOKBACK_BYTES = 256
_WINDOW_BYTES_CAP = 5 * MAX_MATCH_LENGTH

# A byte offset for each search, so that a pattern's long match does not slow the phrase search.
Offsets = tuple[int, ...]


class BanMatcher:
    """All offsets are bytes into `text`: the prompt's end, then the prefill, then the reply."""

    def __init__(self, request: DecodeRequest) -> None:
        settings = request.settings
        self._field = "banned_regex" if settings.banned_regex else "banned_strings"
        self._seconds_left = MAX_MATCHING_SECONDS
        start = _reply_prefill(request)
        prompt = _end_of_prompt(request, start)
        self.text = bytearray(prompt + start)
        self.prefix_length = len(self.text)
        self._searches = [(search, 0) for search in phrase_searches(tuple(settings.banned_strings))]
        """Each search, with the offset that it treats as the start of the text."""
        for search in _pattern_searches(settings.banned_regex):
            self._searches.append((search, self._origin_for_patterns(search, prompt)))
        self.start: Offsets = (0,) * len(self._searches)

    def reset(self) -> None:
        self.text, self.prefix_length = bytearray(), 0
        self._searches = [(search, 0) for search, _ in self._searches]

    def find(self, since: Offsets, end: int, *, is_final: bool) -> Match | None:
        """The first match between `since` and `end`. `is_final`: the reply ends at `end`."""
        with self._timed():
            windows = self._windows(since, end, is_final)
            matches = [search.finder.find(window) for search, window in windows]
        return min(filter(None, matches), default=None)

    def undecided(self, since: Offsets, end: int) -> Offsets:
        """The offsets from which the text between `since` and `end` could still become a match."""
        with self._timed():
            return tuple(
                each.offset_of(
                    max(search.finder.undecided(each), len(each.text) - MAX_MATCH_LENGTH)
                )
                for search, each in self._windows(since, end, is_final=False)
            )

    def refill_time_budget(self, kept_tokens: int) -> None:
        earned = kept_tokens * _SECONDS_REFILL_PER_TOKEN
        self._seconds_left = min(MAX_MATCHING_SECONDS, self._seconds_left + earned)

    def _windows(
        self, since: Offsets, end: int, is_final: bool
    ) -> Iterator[tuple[Search, TextWindow]]:
        for (search, origin), start in zip(self._searches, since, strict=True):
            # Bound the window, since text such as endless asterisks normalises to nothing.
            start = max(start, end - _WINDOW_BYTES_CAP)
            window = TextWindow.of(self.text, start, end, self.prefix_length, is_final, origin)
            yield search, window.folded(search.folding)

    def _origin_for_patterns(self, search: Search, prompt: bytes) -> int:
        """An offset past each match's start in the prompt, or `sorry.*` would ban every token."""
        if search.is_anchored:
            return len(prompt)
        origin = max(prompt.rfind(b"\n") + 1, len(prompt) - _PROMPT_LOOKBACK_BYTES)
        while True:
            with self._timed():
                window = TextWindow.of(prompt, origin, len(prompt), 0, True, origin)
                match = search.finder.find(window.folded(search.folding))
            if not match:
                return origin
            origin = match.offset + 1

    @contextmanager
    def _timed(self) -> Iterator[None]:
        """Charge the block's CPU time to the budget. Wall time would punish a busy machine."""
        started = time.thread_time()
        yield
        self._seconds_left -= time.thread_time() - started
        if self._seconds_left < 0:
            problem = f"is over the limit of {MAX_MATCHING_SECONDS} s for matching"
            raise SettingError(self._field, f"{problem}; use fewer or shorter repeats")


def _pattern_searches(patterns: Sequence[str]) -> list[Search]:
    try:
        return pattern_searches(tuple(patterns))
    except PatternError as error:
        field = "banned_regex" if error.index is None else f"banned_regex.{error.index}"
        raise SettingError(field, error.problem) from None


def _reply_prefill(request: DecodeRequest) -> bytes:
    if request.reply_start:
        return request.reply_start[-MAX_MATCH_LENGTH:].encode(errors="replace")
    count = min(request.settings.cfg_offset, MAX_MATCH_LENGTH)
    tokens = request.prompts[0][-count:] if count else []
    return b"".join(request.vocabulary.piece(t, special=request.special) for t in tokens)


def _end_of_prompt(request: DecodeRequest, prefill: bytes) -> bytes:
    """The prompt text that a completion continues, from its last control token to the prefill."""
    if not request.continues_prompt:
        return b""
    continued = request.prompts[0] if request.before_cursor is None else request.before_cursor
    tokens = reversed(continued[-MAX_MATCH_LENGTH:])
    pieces = [*takewhile(bool, (request.vocabulary.piece(t, special=False) for t in tokens))]
    text = b"".join(reversed(pieces))
    return text.removesuffix(prefill)[-MAX_MATCH_LENGTH:] if text.endswith(prefill) else b""
