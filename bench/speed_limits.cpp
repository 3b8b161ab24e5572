// Loops that do nothing but read memory, or multiply. speed_limits.py times them.
#include "simd.h"

using namespace tiller;

#define EXPORTED extern "C" __attribute__((visibility("default")))

// Enough to hide the latency of an instruction, and few enough to stay in registers.
constexpr int CHAINS = 12;

// Reads at `streams` places in turn, since some processors fetch more that way.
EXPORTED int32_t read_memory(const char *from, size_t bytes, size_t streams) {
    // Streams a whole number of pages apart would compete for the same sets of the caches.
    const size_t length = ((bytes / streams / CACHE_LINE - 1) | 1) * CACHE_LINE;
    int32_t sum = 0;
    for (size_t offset = 0; offset < length; offset += CACHE_LINE) {
        for (size_t stream = 0; stream < streams; stream++) {
            sum += load<int32_t>(from + stream * length + offset);
        }
    }
    return sum;
}

// Both return the number of products that they added up.
EXPORTED int64_t multiply_integers(int64_t rounds, const int8_t *inputs) {
    Ints sums[CHAINS] = {}, weights = {};
    const Ints four = all(load<int32_t>(inputs));
    for (int64_t round = 0; round < rounds; round++) {
        UNROLLED for (int i = 0; i < CHAINS; i++) {
            asm volatile("" : "+v"(weights));
            Ints sum = Dot<4>::add(sums[i], weights, four);
            asm volatile("" : "+v"(sum));
            sums[i] = sum;
        }
    }
    return rounds * CHAINS * sizeof(Ints);
}

EXPORTED int64_t multiply_floats(int64_t rounds, const float *inputs) {
    Floats sums[CHAINS] = {};
    const Floats factor = all(inputs[0]), term = all(inputs[1]);
    for (int64_t round = 0; round < rounds; round++) {
        UNROLLED for (Floats &sum : sums) {
            sum = sum * factor + term;
            asm volatile("" : "+v"(sum));
        }
    }
    return rounds * CHAINS * LANES;
}
