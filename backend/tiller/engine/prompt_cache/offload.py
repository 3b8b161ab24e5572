"""Copies finished sequences from the KV cache to the store, and back for a request.

A plain KV cache is stored in blocks, so a turn writes only its new tokens, and a step copies only
a few. A recurrent state or a sliding window cannot be cut up, so such a sequence is one entry.
"""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial

from tiller.engine.cache import CachedSequence, KvCache
from tiller.engine.prefixes import common_length
from tiller.engine.prompt_cache.keys import CacheScope, entry_names, length_in
from tiller.engine.prompt_cache.store import PromptStore
from tiller.llama import LlamaError

logger = logging.getLogger(__name__)

BLOCK = 64
MIN_TOKENS = 256
"""A shorter sequence is quick to read again, and is not stored."""
# A later block counts as used this much earlier, since it is useless without those before it.
_BLOCK_AGE_NS = 1000
# Within a step, copying ends after the entry that passes this time.
_SAVE_SECONDS, _RESTORE_SECONDS = 0.005, 0.05


class Offloader:
    """Runs on the engine's thread."""

    def __init__(self, cache: KvCache, store: PromptStore, model: str) -> None:
        self.store = store
        self.model = model
        """The fingerprint of the model and its options."""
        self._cache = cache
        self._unsaved: dict[CachedSequence, deque[Callable[[], None]]] = {}
        self._restore_until = 0.0
        cache.before_drop = self._before_drop

    @property
    def has_unsaved(self) -> bool:
        return bool(self._unsaved)

    def schedule(self, sequence: CachedSequence) -> None:
        """Plan to save a sequence that has just been released."""
        scope, text = sequence.scope, _before_pictures(sequence.exact_tokens)
        if not (scope and scope.saves and self.store.is_enabled) or len(text) < MIN_TOKENS:
            return
        if self._cache.has_blocks:
            now, ends = time.time_ns(), range(BLOCK, len(text) + 1, BLOCK)
            self._unsaved[sequence] = deque(
                partial(
                    self.store.keep,
                    *(scope, name, now - end // BLOCK * _BLOCK_AGE_NS),
                    partial(self._cache.export_block, sequence, end - BLOCK, end),
                )
                for end, name in zip(ends, self._names(sequence, text, ends), strict=True)
            )
        elif len(text) == len(sequence):
            self._unsaved[sequence] = deque([partial(self._save_whole, sequence, scope)])

    def save_some(self) -> None:
        until = time.monotonic() + _SAVE_SECONDS
        while self._unsaved and not self.store.is_behind:
            self._save_next(next(iter(self._unsaved)))
            if time.monotonic() >= until:
                return

    def save_all(self) -> None:
        while self._unsaved:
            self.save_some()
            if self.store.is_behind:
                self.store.flush()
        self.store.flush()

    def erase(self, is_erased: Callable[[CacheScope], bool], *, evict: bool) -> None:
        """Without `evict` the KV cells stay for the next request to share, but are never saved."""
        self.store.erase_from_ram(is_erased)
        for sequence in self._cache.busy + self._cache.idle:
            if sequence.scope and is_erased(sequence.scope):
                self._unsaved.pop(sequence, None)
                sequence.scope = sequence.scope.read_only()
                if evict and sequence in self._cache.idle:
                    self._cache.drop(sequence)

    def drop_unsaved(self, sequence: CachedSequence) -> None:
        self._unsaved.pop(sequence, None)
        self._cache.drop(sequence)

    def discard(self, sequence: CachedSequence, scope: CacheScope) -> None:
        """Delete the entries that serve any prefix of the sequence."""
        for name in self._stored_prefixes(sequence, scope, _before_pictures(sequence.tokens)):
            self.store.discard(scope, name)

    def begin_step(self) -> None:
        self._restore_until = time.monotonic() + _RESTORE_SECONDS

    def advance(self, restoring: Iterator[None]) -> bool:
        """Go on with a `restore` while this step has time. Returns whether it has ended."""
        return all(time.monotonic() < self._restore_until for _ in restoring)

    def restore(
        self, sequence: CachedSequence, wanted: list[int], *, may_unshare: bool = True
    ) -> Iterator[None]:
        """Extend the sequence to the longest stored prefix of `wanted`. Yields after each block."""
        scope, text = sequence.scope, _before_pictures(wanted)
        if not (scope and self.store.is_enabled) or len(text) <= len(sequence):
            return
        if not self._cache.has_blocks:
            if may_unshare:
                self._restore_whole(sequence, scope, text)
            return
        ends = range(BLOCK, len(text) + 1, BLOCK)
        for end, name in zip(ends, self._names(sequence, text, ends), strict=True):
            if end > len(sequence):
                if end - BLOCK > len(sequence) or not self._load(sequence, scope, name):
                    return
                yield

    def _names(
        self, sequence: CachedSequence, text: list[int], ends: range | list[int]
    ) -> list[str]:
        return list(entry_names(f"{self.model}\n{sequence.owner}", text, ends))

    def _load(self, sequence: CachedSequence, scope: CacheScope, name: str) -> bool:
        snapshot = self.store.get(scope, name)
        try:
            return snapshot is not None and self._cache.load(sequence, snapshot)
        except LlamaError as error:
            logger.warning("An entry of the prompt cache is dropped. %s", error)
            self.store.discard(scope, name)
            return False

    def _stored_prefixes(
        self, sequence: CachedSequence, scope: CacheScope, text: list[int]
    ) -> list[str]:
        """The names of the entries that serve `text`, shortest first."""
        stored = self.store.names(scope)
        lengths = sorted(n for n in set(map(length_in, stored)) if 0 < n <= len(text))
        return [name for name in self._names(sequence, text, lengths) if name in stored]

    def _restore_whole(self, sequence: CachedSequence, scope: CacheScope, text: list[int]) -> None:
        for name in self._stored_prefixes(sequence, scope, text)[-1:]:
            if length_in(name) > len(sequence) and self._load(sequence, scope, name):
                self._cache.truncate(sequence, common_length(sequence.tokens, text))

    def _save_whole(self, sequence: CachedSequence, scope: CacheScope) -> None:
        """The entry is named for the earliest point that it can be rolled back to."""
        checkpoints = sequence.last_checkpoints
        length = checkpoints[0].length if checkpoints else len(sequence)
        [name] = self._names(sequence, sequence.tokens, [length])
        earlier = self._stored_prefixes(sequence, scope, sequence.tokens[: length - 1])
        self.store.keep(scope, name, time.time_ns(), partial(self._cache.export, sequence))
        # Requests without a conversation share a scope, and an earlier entry may be another's.
        for superseded in earlier if scope.conversation else ():
            self.store.discard(scope, superseded)

    def _save_next(self, sequence: CachedSequence) -> None:
        entries = self._unsaved[sequence]
        try:
            entries.popleft()()
        except (LlamaError, MemoryError) as error:
            logger.warning("A prompt is not cached. %s", error)
            entries.clear()
        if not entries:
            del self._unsaved[sequence]

    def _before_drop(self, sequence: CachedSequence, is_continued: bool) -> None:
        if is_continued:
            self._unsaved.pop(sequence, None)
        while sequence in self._unsaved:
            self._save_next(sequence)


def _before_pictures(tokens: list[int]) -> list[int]:
    """A picture's tokens are negative ids, which mean nothing to another process."""
    return tokens[: next((at for at, token in enumerate(tokens) if token < 0), len(tokens))]
