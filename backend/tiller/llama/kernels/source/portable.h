// Unaligned loads, prefetches and inlining, which are the same on every CPU.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#define INLINE inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

namespace tiller {

constexpr size_t CACHE_LINE = 64;

template <class Value> INLINE Value load(const void *from) {
    Value value;
    std::memcpy(&value, from, sizeof value);
    return value;
}

// The cache levels, as __builtin_prefetch's locality argument numbers them.
enum Cache { SECOND_LEVEL = 2, FIRST_LEVEL = 3 };

template <Cache INTO> INLINE void prefetch(const char *from, size_t bytes) {
    UNROLLED for (size_t line = 0; line < bytes; line += CACHE_LINE) {
        __builtin_prefetch(from + line, 0, INTO);
    }
}

} // namespace tiller
