"""Finds the runs of a prompt that a cached sequence has further on, for `n_cache_reuse`."""

from dataclasses import dataclass

from tiller.engine.prefixes import common_length

# Each gap that is closed is a pass over the KV cache, while other requests wait.
_GAPS_CAP = 64


@dataclass(frozen=True)
class ChunkPlan:
    """A cached sequence's first `end` tokens, less its `gaps`, are a prefix of the prompt."""

    end: int
    gaps: list[range]

    @property
    def length(self) -> int:
        return self.end - sum(map(len, self.gaps))


def plan_chunks(cached: list[int], wanted: list[int], min_chunk: int) -> ChunkPlan:
    """As in llama-server, chunks move only toward the start, and new text ends the search."""
    # With a character for each token, `str.find` does the search in linear time.
    old, new = ("".join(map(chr, tokens)) for tokens in (cached, wanted))
    end = done = common_length(old, new)
    gaps: list[range] = []
    while len(gaps) < _GAPS_CAP and done + min_chunk <= len(new):
        start = old.find(new[done : done + min_chunk], end)
        if start < 0:
            break
        size = common_length(old[start:], new[done:])
        gaps.append(range(end, start))
        end, done = start + size, done + size
    return ChunkPlan(end, gaps)
