// Integer dot products on x86. `Dot<BITS>` is the fastest exact one for weights of that many bits.
//
// A word is four bytes of weights in each lane. `spread` turns it into OPERANDS vectors, and `add`
// adds one's products with 32 bits of inputs to a partial sum. A partial sum starts at `offset`,
// takes up to 32 weights (16 of six bits), and then gives 32-bit sums by `whole` or `scaled`.
#pragma once

#include "simd_x86.h"

#include <type_traits>

namespace tiller {

#if HAS_VNNI

// Four products of unsigned weights and signed inputs in one instruction.
struct VnniDot {
    using Input = int8_t;
    static constexpr int OPERANDS = 1;
    static constexpr bool SIGNED_WEIGHTS = false;

    static INLINE void store(Input *to, Ints values) { store_bytes(to, values); }
    static INLINE int32_t offset(Ints products) {
        return int32_t(sum_of(__builtin_convertvector(products, Floats)));
    }
    static INLINE void spread(Ints word, Ints *operands) { operands[0] = word; }
    static INLINE Ints add(Ints partial, Ints weights, Ints inputs) {
        return Ints(WIDE(dpbusd_epi32)(Native(partial), Native(weights), Native(inputs)));
    }
    static INLINE Ints whole(Ints partial) { return partial; }
    static INLINE Ints multiplier(Ints scale) { return scale; }
    static INLINE Ints scaled(Ints partial, Ints multiplier) { return partial * multiplier; }
};

template <int BITS> using Dot = VnniDot;

#else

// Keeps a running sum in its register. Compilers otherwise regroup integer sums, and spill them.
INLINE Ints pinned(Ints value) {
    asm volatile("" : "+v"(value));
    return value;
}

// A partial sum is two 16-bit sums in each lane. They may wrap around on the way, but since the
// offset centres the weights on zero, they end within 16 * 16 * 127.
struct NarrowDot {
    using Input = int8_t;
    static constexpr int OPERANDS = 1;
    static constexpr bool SIGNED_WEIGHTS = false;

    static INLINE void store(Input *to, Ints values) { store_bytes(to, values); }
    static INLINE int32_t offset(Ints products) {
        const __m128i eight = narrowed(products);
        const __m128i four = _mm_add_epi16(eight, _mm_unpackhi_epi64(eight, eight));
        const __m128i two = _mm_add_epi16(four, _mm_srli_epi32(four, 16));
        return _mm_cvtsi128_si32(_mm_shufflelo_epi16(two, 0x88));
    }
    static INLINE void spread(Ints word, Ints *operands) { operands[0] = word; }
    static INLINE Ints add(Ints partial, Ints weights, Ints inputs) {
        const Native pairs = _mm256_maddubs_epi16(Native(weights), Native(inputs));
        return pinned(Ints(_mm256_add_epi16(Native(partial), pairs)));
    }
    static INLINE Ints whole(Ints partial) { return scaled(partial, all(0x00010001)); }
    static INLINE Ints multiplier(Ints scale) {
        const Native upper = _mm256_slli_epi32(Native(scale), 16);
        return Ints(_mm256_blend_epi16(Native(scale), upper, 0xAA));
    }
    static INLINE Ints scaled(Ints partial, Ints multiplier) {
        return Ints(_mm256_madd_epi16(Native(partial), Native(multiplier)));
    }
};

// Two products of eight-bit weights can overflow 16 bits, so the operands are widened instead:
// first a word's even bytes and then its odd ones, each times 256, which saves a shift.
struct WideDot {
    using Input = int16_t;
    static constexpr int OPERANDS = 2;
    static constexpr bool SIGNED_WEIGHTS = true;

    static INLINE void store(Input *to, Ints values) {
        const __m128i even_first = narrowed(Ints(_mm256_shuffle_epi32(Native(values), 0xD8)));
        std::memcpy(to, &even_first, sizeof even_first);
    }
    static INLINE void spread(Ints word, Ints *operands) {
        operands[0] = Ints(_mm256_slli_epi16(Native(word), 8));
        operands[1] = word & int32_t(0xFF00FF00);
    }
    static INLINE Ints add(Ints partial, Ints weights, Ints inputs) {
        return pinned(partial + Ints(_mm256_madd_epi16(Native(weights), Native(inputs))));
    }
    static INLINE Ints whole(Ints partial) { return partial >> 8; }
    static INLINE Ints multiplier(Ints scale) { return scale; }
    static INLINE Ints scaled(Ints partial, Ints multiplier) { return whole(partial) * multiplier; }
};

template <int BITS> using Dot = std::conditional_t<BITS == 8, WideDot, NarrowDot>;

#endif

} // namespace tiller
