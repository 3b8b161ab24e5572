// Online softmax: adds a tile of KV cells to the attention of a few queries that share a KV head.
#pragma once

#include "cache_formats.h"
#include "tiles.h"

namespace tiller {

// The number of queries that fit in the vector registers, with four accumulators each.
constexpr int QUERIES_AT_ONCE = REGISTERS * 3 / 16;

// The online softmax of one head of one row. Its weighted sum of values follows it in memory.
struct Softmax {
    float peak;
    Floats totals;

    Floats *values() { return &totals + 1; }
};

struct Query {
    const char *vector;
    const Floats *mask;
    Softmax *softmax;
};

INLINE float share(float score, float peak) {
    return score == -INFINITY ? 0 : exponential(all(score - peak))[0];
}

// The keys or the values of a tile, a head at a time.
class Cells {
  public:
    const ggml_tensor *const cache;
    const int64_t vectors;

    Cells(const ggml_tensor *cache, const Tile &tile, const Tile &next)
        : cache(cache), vectors(cache->ne[0] / LANES), head_bytes(cache->nb[2]) {
        for (int lane = 0; lane < LANES; lane++) {
            starts[lane] = address(cache, tile.cells[lane]);
            next_starts[lane] = address(cache, next.cells[lane]);
        }
    }

    void turn_to(int64_t head) { offset = head * head_bytes; }

    // KV cells are scattered in memory, so each read prefetches the same offset in the next tile.
    template <class Format> INLINE void unpack(int lane, int64_t block, Floats *to) const {
        const size_t place = offset + block * Format::BYTES;
        prefetch<SECOND_LEVEL>(next_starts[lane] + place, 1);
        Format::unpack(starts[lane] + place, to);
    }

  private:
    const size_t head_bytes;
    const char *starts[LANES], *next_starts[LANES];
    size_t offset = 0;
};

template <class Format, int COUNT>
INLINE void score(const Query *queries, const Cells &keys, Floats (&scores)[COUNT]) {
    Floats fours[COUNT][LANES / 4];
    for (int first = 0; first < LANES; first += 4) {
        Floats products[COUNT][4] = {};
        for (int64_t block = 0; block < keys.vectors / Format::VECTORS; block++) {
            UNROLLED for (int lane = 0; lane < 4; lane++) {
                Floats key[Format::VECTORS];
                keys.unpack<Format>(first + lane, block, key);
                UNROLLED for (int i = 0; i < Format::VECTORS; i++) {
                    const size_t place = (block * Format::VECTORS + i) * sizeof(Floats);
                    UNROLLED for (int q = 0; q < COUNT; q++) {
                        products[q][lane] += load<Floats>(queries[q].vector + place) * key[i];
                    }
                }
            }
        }
        UNROLLED for (int q = 0; q < COUNT; q++) { fours[q][first / 4] = interleaved(products[q]); }
    }
    UNROLLED for (int q = 0; q < COUNT; q++) { scores[q] = sums_of(fours[q]); }
}

INLINE Floats weigh(Softmax &softmax, int64_t value_vectors, Floats scores) {
    if (any_above(scores, softmax.peak)) {
        const float peak = peak_of(scores), kept = share(softmax.peak, peak);
        softmax.peak = peak;
        softmax.totals *= kept;
        for (int64_t i = 0; i < value_vectors; i++) {
            softmax.values()[i] *= kept;
        }
    }
    const Floats weights = exponential(scores - softmax.peak);
    softmax.totals += weights;
    return weights;
}

template <class Format, int COUNT, int BLOCKS>
INLINE void add_blocks(const Query *queries, const Floats *weights, const Cells &values,
                       int64_t first) {
    constexpr int VECTORS = BLOCKS * Format::VECTORS;
    Floats sums[COUNT][VECTORS] = {};
    for (int lane = 0; lane < LANES; lane++) {
        UNROLLED for (int block = 0; block < BLOCKS; block++) {
            Floats value[Format::VECTORS];
            values.unpack<Format>(lane, first + block, value);
            UNROLLED for (int i = 0; i < Format::VECTORS; i++) {
                UNROLLED for (int q = 0; q < COUNT; q++) {
                    sums[q][block * Format::VECTORS + i] += weights[q][lane] * value[i];
                }
            }
        }
    }
    UNROLLED for (int q = 0; q < COUNT; q++) {
        Floats *totals = queries[q].softmax->values() + first * Format::VECTORS;
        UNROLLED for (int i = 0; i < VECTORS; i++) { totals[i] += sums[q][i]; }
    }
}

template <class Format, int COUNT>
INLINE void add_values(const Query *queries, const Floats *weights, const Cells &values) {
    constexpr int BLOCKS = std::max(1, 4 / Format::VECTORS);
    const int64_t blocks = values.vectors / Format::VECTORS;
    int64_t first = 0;
    for (; first + BLOCKS <= blocks; first += BLOCKS) {
        add_blocks<Format, COUNT, BLOCKS>(queries, weights, values, first);
    }
    for (; first < blocks; first++) {
        add_blocks<Format, COUNT, 1>(queries, weights, values, first);
    }
}

// `count` is from 1 to COUNT.
template <int COUNT = QUERIES_AT_ONCE>
void add_tile(const Query *queries, int count, const Cells &keys, const Cells &values,
              float scale) {
    if constexpr (COUNT > 1) {
        if (count < COUNT) {
            return add_tile<COUNT - 1>(queries, count, keys, values, scale);
        }
    }
    Floats weights[COUNT];
    with_format(keys.cache, [&](auto format) { score<decltype(format)>(queries, keys, weights); });
    UNROLLED for (int q = 0; q < COUNT; q++) {
        const Query &query = queries[q];
        weights[q] = weigh(*query.softmax, values.vectors, weights[q] * scale + *query.mask);
    }
    with_format(values.cache, [&](auto format) {
        add_values<decltype(format), COUNT>(queries, weights, values);
    });
}

} // namespace tiller
