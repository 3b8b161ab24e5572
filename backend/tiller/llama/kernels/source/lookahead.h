// Prefetches weights, since the hardware prefetcher does not follow LANES rows at once.
#pragma once

#include "formats.h"

namespace tiller {

// Memory bandwidth is higher with several concurrent read streams.
constexpr size_t STREAMS = 4;

// Whether each lane reads a band of its own, as a stream. That pays where a product waits for
// memory rather than for arithmetic. Sixteen bands at once have not been timed.
template <class Format> constexpr bool in_bands(int64_t rows) {
    return LANES <= 8 && rows <= (Format::BYTES > Format::WEIGHTS ? 3 : 1);
}

// Prefetches one group's share of the block after this one into the first-level cache.
template <class Format> INLINE void prefetch_next_block(Block block, size_t group) {
    if constexpr (Format::GROUPS > 1) {
        UNROLLED for (size_t lane = group; lane < LANES; lane += Format::GROUPS) {
            prefetch<FIRST_LEVEL>(block.first + lane * block.stride + Format::BYTES + CACHE_LINE,
                                  Format::BYTES - CACHE_LINE);
        }
    }
}

// Prefetches for a few rows, a share with each group: a little way along the bands, or else the
// next panel into the second-level cache.
template <class Format, int ROWS> class Lookahead {
  public:
    Lookahead(const char *panel, size_t stride) : next(panel + LANES * stride), stride(stride) {}

    INLINE void step(Block block, size_t group) {
        if constexpr (in_bands<Format>(ROWS)) {
            UNROLLED for (size_t lane = group; lane < LANES; lane += Format::GROUPS) {
                prefetch<FIRST_LEVEL>(block.first + lane * block.stride + AHEAD, Format::BYTES);
            }
            return;
        }
        // Streams gain a fifth on Zen 4's sixteen rows. On Zen 3's eight they lose as much.
        if constexpr (LANES < 16) {
            prefetch<SECOND_LEVEL>(next, SHARE);
            next += SHARE;
            return;
        }
        constexpr size_t STEP = Format::GROUPS > 1 ? SHARE : SHARE / STREAMS;
        UNROLLED for (size_t stream = 0; stream < STREAMS; stream++) {
            if (Format::GROUPS == 1 || stream == group % STREAMS) {
                prefetch<SECOND_LEVEL>(next + stream * (LANES / STREAMS) * stride, STEP);
            }
        }
        if (Format::GROUPS == 1 || group % STREAMS == STREAMS - 1) {
            next += STEP;
        }
        prefetch_next_block<Format>(block, group);
    }

  private:
    static constexpr size_t SHARE = LANES * Format::BYTES / Format::GROUPS, AHEAD = 384;

    const char *next;
    size_t stride;
};

// Prefetches the `size` bytes after those in use, a few lines at a time between multiplications.
// A burst of prefetches would stall the core until memory had answered.
class PacedLookahead {
  public:
    PacedLookahead(const char *weights, size_t size)
        : next(weights + size), allowed(next), apart(size / STREAMS) {}

    // Catches up, and lets the steps that follow prefetch this many more bytes.
    INLINE void allow(size_t bytes) {
        while (next < allowed) {
            step();
        }
        allowed += bytes / STREAMS;
    }

    INLINE void step() {
        if (next < allowed) {
            UNROLLED for (size_t stream = 0; stream < STREAMS; stream++) {
                prefetch<SECOND_LEVEL>(next + stream * apart, CACHE_LINE);
            }
            next += CACHE_LINE;
        }
    }

  private:
    const char *next, *allowed;
    size_t apart;
};

} // namespace tiller
