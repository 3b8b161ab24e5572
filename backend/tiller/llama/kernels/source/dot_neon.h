// Integer dot products on Arm. dot_x86.h describes the interface.
#pragma once

#include "simd_neon.h"

namespace tiller {

// Four products of signed weights and signed inputs in one instruction.
struct NeonDot {
    using Input = int8_t;
    static constexpr int OPERANDS = 1;
    static constexpr bool SIGNED_WEIGHTS = true;

    static INLINE void store(Input *to, Ints values) { store_bytes(to, values); }
    static INLINE int32_t offset(Ints products) { return vaddvq_s32(products); }
    static INLINE void spread(Ints word, Ints *operands) { operands[0] = word; }
    static INLINE Ints add(Ints partial, Ints weights, Ints inputs) {
        return vdotq_s32(partial, int8x16_t(weights), int8x16_t(inputs));
    }
    static INLINE Ints whole(Ints partial) { return partial; }
    static INLINE Ints multiplier(Ints scale) { return scale; }
    static INLINE Ints scaled(Ints partial, Ints multiplier) { return partial * multiplier; }
};

template <int BITS> using Dot = NeonDot;

} // namespace tiller
