// The types of KV cache that attention reads. A head is a run of blocks of VECTORS vectors each.
#pragma once

#include "kernels.h"
#include "simd.h"

namespace tiller {

struct CacheF16 {
    static constexpr int VECTORS = 1, BYTES = 2 * LANES;

    static INLINE void unpack(const char *block, Floats *to) { *to = load_halves(block); }
};

struct CacheQ8_0 {
    static constexpr int VECTORS = 32 / LANES, BYTES = 34;

    static INLINE void unpack(const char *block, Floats *to) {
        const Floats scale = broadcast_half(block);
        UNROLLED for (int i = 0; i < VECTORS; i++) {
            to[i] = scale * to_floats(load_bytes(block + 2 + i * LANES));
        }
    }
};

struct CacheQ4_0 {
    static constexpr int VECTORS = 32 / LANES, BYTES = 18;

    static INLINE void unpack(const char *block, Floats *to) {
        const Floats scale = broadcast_half(block);
        UNROLLED for (int i = 0; i < VECTORS / 2; i++) {
            const Ints pairs = load_bytes(block + 2 + i * LANES);
            to[i] = scale * to_floats((pairs & 15) - 8);
            to[i + VECTORS / 2] = scale * to_floats((pairs ^ -128) >> 4);
        }
    }
};

inline bool has_format(const ggml_tensor *cache) {
    return cache->type == GGML_TYPE_F16 || cache->type == GGML_TYPE_Q8_0 ||
           cache->type == GGML_TYPE_Q4_0;
}

template <class Use> void with_format(const ggml_tensor *cache, Use use) {
    switch (cache->type) {
    case GGML_TYPE_Q8_0:
        return use(CacheQ8_0{});
    case GGML_TYPE_Q4_0:
        return use(CacheQ4_0{});
    default:
        return use(CacheF16{});
    }
}

} // namespace tiller
