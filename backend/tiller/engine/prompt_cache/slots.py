"""llama-server's slots, for its save, restore and erase routes.

A slot here owns no cells. It is the tokens of its owner's last completion in that slot, whose
cells lie in the KV cache or in the store.
"""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, replace

from tiller.engine.cache import CachedSequence, KvCache
from tiller.engine.messages import QueueFull
from tiller.engine.prompt_cache.keys import CacheScope, digest
from tiller.engine.prompt_cache.offload import Offloader
from tiller.engine.prompt_cache.snapshots import Snapshot

_REMEMBERED_SLOTS = 256


class SlotError(ValueError):
    """A slot cannot be saved or restored. The message is for the client."""


@dataclass(frozen=True)
class _Slot:
    cache_owner: str
    scope: CacheScope | None
    tokens: list[int]


class Slots:
    """Runs on the engine's thread."""

    def __init__(self, cache: KvCache, offloader: Offloader) -> None:
        self._cache = cache
        self._offloader = offloader
        self._slots: OrderedDict[tuple[str, int], _Slot] = OrderedDict()

    def record(self, owner: str, slot: int, sequence: CachedSequence) -> None:
        self._slots[owner, slot] = _Slot(sequence.owner, sequence.scope, sequence.exact_tokens)
        self._slots.move_to_end((owner, slot))
        if len(self._slots) > _REMEMBERED_SLOTS:
            self._slots.popitem(last=False)

    def save(self, owner: str, slot: int) -> Snapshot:
        held = self._slots.get((owner, slot), _Slot(owner, None, []))
        if any(token < 0 for token in held.tokens):
            raise SlotError("A slot that holds a picture cannot be saved.")
        cache, sequence = self._cache, self._open(held.cache_owner, held.scope)
        try:
            sources = [each for each in cache.busy + cache.idle if each.owner == held.cache_owner]
            cache.adopt_prefix(sequence, held.tokens, sources)
            for _ in self._offloader.restore(sequence, held.tokens):
                pass
            snapshot = cache.export(sequence)
        finally:
            self._release(sequence)
        labels = {
            "owner": digest(owner),
            "model": self._offloader.model,
            "scales": held.cache_owner.removesuffix(owner),
        }
        return replace(snapshot, labels=labels)

    def restore(self, slot: int, snapshot: Snapshot, scope: CacheScope) -> int:
        """Returns the number of tokens."""
        if snapshot.labels.get("model") != self._offloader.model:
            raise SlotError("The file was saved with another model file, or other cache settings.")
        sequence = self._open(snapshot.labels["scales"] + scope.owner, scope)
        try:
            if snapshot.tokens and not self._cache.load(sequence, snapshot):
                raise SlotError(f"The KV cache has no room for {len(snapshot.tokens)} tokens.")
            self.record(scope.owner, slot, sequence)
        finally:
            self._release(sequence)
        return len(snapshot.tokens)

    def erase(self, owner: str, slot: int) -> int:
        """Drop the slot's tokens from the KV cache and the store. Returns their number."""
        if not (held := self._slots.pop((owner, slot), None)):
            return 0
        for sequence in self._cache.idle.copy():
            is_prefix = sequence.exact_tokens == held.tokens[: sequence.reusable]
            if is_prefix and sequence.owner == held.cache_owner:
                self._offloader.drop_unsaved(sequence)
        if held.scope:
            self._offloader.discard(CachedSequence(-1, held.cache_owner, held.tokens), held.scope)
        return len(held.tokens)

    def forget(self, is_erased: Callable[[CacheScope], bool]) -> None:
        for key, held in list(self._slots.items()):
            if held.scope and is_erased(held.scope):
                del self._slots[key]

    def _open(self, cache_owner: str, scope: CacheScope | None) -> CachedSequence:
        if len(self._cache.busy) >= self._cache.capacity:
            raise QueueFull("Every sequence of the KV cache is in use. Try again shortly.")
        return self._cache.open(cache_owner, scope)

    def _release(self, sequence: CachedSequence) -> None:
        self._cache.release(sequence)
        self._offloader.schedule(sequence)
