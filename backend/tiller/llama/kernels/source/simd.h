// Vectors of LANES floats or integers: the primitives of this CPU, and what is built on them.
#pragma once

#ifdef __aarch64__
#include "dot_neon.h"
#include "simd_neon.h"
#else
#include "dot_x86.h"
#include "simd_x86.h"
#endif

#include <initializer_list>

namespace tiller {

INLINE Floats to_floats(Ints values) { return __builtin_convertvector(values, Floats); }

// exp(x) for x <= 0, accurate to a few parts in ten million. Underflows to 0, never to a denormal.
INLINE Floats exponential(Floats values) {
    constexpr float LOWEST = -60.0f, LOG2_E = 1.44269504f, LN_2 = 0.693147181f;
    const Floats bounded = larger(all(LOWEST), values);
    const Ints power = rounded(bounded * LOG2_E);
    const Floats rest = bounded - to_floats(power) * LN_2;
    Floats series = all(1.0f / 720);
    for (float term : {1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f, 1.0f}) {
        series = series * rest + term;
    }
    return values <= LOWEST ? Floats{} : series * Floats((power + 127) << 23);
}

// 2 to the power of x <= 0, to three parts in a million. Underflows to 0, never to a denormal.
INLINE Floats power_of_two(Floats values) {
    // Adding this rounds to a whole number, and leaves its biased exponent in the low bits.
    constexpr float ROUNDER = (3 << 22) + 127, LOWEST = -86;
    const Floats whole = values + ROUNDER, rest = values - (whole - ROUNDER);
    Floats series = all(0.0095828535f);
    for (float term : {0.055906428f, 0.24024099f, 0.69312419f, 1.0f}) {
        series = series * rest + term;
    }
    return values <= LOWEST ? Floats{} : series * Floats(Ints(whole) << 23);
}

} // namespace tiller
