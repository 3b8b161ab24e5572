// SIMD primitives for AVX2, AVX-VNNI and AVX-512. The compiler's flags choose among them.
#pragma once

// GCC 12 warns of the vectors that its own AVX-512 intrinsics leave undefined on purpose.
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

#include "portable.h"

namespace tiller {

#ifdef __AVX512VNNI__
constexpr int LANES = 16, REGISTERS = 32;
using Native = __m512i;
#define WIDE(name) _mm512_##name
#else
constexpr int LANES = 8, REGISTERS = 16;
using Native = __m256i;
#define WIDE(name) _mm256_##name
#endif

#if defined(__AVX512VNNI__) || defined(__AVXVNNI__)
#define HAS_VNNI 1
#else
#define HAS_VNNI 0
#endif

typedef float Floats __attribute__((vector_size(4 * LANES)));
typedef int32_t Ints __attribute__((vector_size(4 * LANES)));

INLINE Floats all(float value) { return WIDE(set1_ps)(value); }
INLINE Ints all(int32_t value) { return Ints(WIDE(set1_epi32)(value)); }
INLINE Ints rounded(Floats values) { return Ints(WIDE(cvtps_epi32)(values)); }
INLINE Floats larger(Floats a, Floats b) { return WIDE(max_ps)(a, b); }

#ifdef __AVX512VNNI__

INLINE Floats broadcast_half(const char *from) {
    return _mm512_cvtph_ps(_mm256_set1_epi16(load<int16_t>(from)));
}
INLINE Ints load_bytes(const char *from) { return Ints(_mm512_cvtepi8_epi32(load<__m128i>(from))); }
INLINE Floats load_halves(const char *from) { return _mm512_cvtph_ps(load<__m256i>(from)); }
INLINE Floats low_halves(Ints values) {
    return _mm512_cvtph_ps(_mm512_cvtepi32_epi16(Native(values)));
}
INLINE void store_bytes(int8_t *to, Ints values) {
    _mm_storeu_si128(reinterpret_cast<__m128i *>(to), _mm512_cvtepi32_epi8(Native(values)));
}
INLINE bool any_above(Floats values, float bound) {
    return _mm512_cmp_ps_mask(values, all(bound), _CMP_GT_OQ);
}
INLINE __m256 half_of(Floats values, bool upper) {
    return upper ? _mm512_extractf32x8_ps(values, 1) : _mm512_castps512_ps256(values);
}
INLINE __m256 eight_sums(Floats values) { return half_of(values, false) + half_of(values, true); }
INLINE __m256 eight_peaks(Floats values) {
    return _mm256_max_ps(half_of(values, false), half_of(values, true));
}

// Sixteen bytes from each of LANES / 4 places, `stride` apart.
INLINE Native load_quarters(const char *from, size_t stride) {
    Native values = _mm512_castsi128_si512(load<__m128i>(from));
    values = _mm512_inserti32x4(values, load<__m128i>(from + stride), 1);
    values = _mm512_inserti32x4(values, load<__m128i>(from + 2 * stride), 2);
    return _mm512_inserti32x4(values, load<__m128i>(from + 3 * stride), 3);
}

// Adds neighbouring groups of four lanes: those of `a`, then those of `b`.
INLINE Floats add_quarters(Floats a, Floats b) {
    return _mm512_shuffle_f32x4(a, b, 0x88) + _mm512_shuffle_f32x4(a, b, 0xDD);
}

#else

INLINE __m128i narrowed(Ints values) {
    return _mm_packs_epi32(_mm256_castsi256_si128(Native(values)),
                           _mm256_extracti128_si256(Native(values), 1));
}
INLINE Floats broadcast_half(const char *from) {
    return _mm256_cvtph_ps(_mm_set1_epi16(load<int16_t>(from)));
}
INLINE Ints load_bytes(const char *from) {
    return Ints(_mm256_cvtepi8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i *>(from))));
}
INLINE Floats load_halves(const char *from) { return _mm256_cvtph_ps(load<__m128i>(from)); }
INLINE Floats low_halves(Ints values) {
    const Native extended = _mm256_srai_epi32(_mm256_slli_epi32(Native(values), 16), 16);
    return _mm256_cvtph_ps(narrowed(Ints(extended)));
}
INLINE void store_bytes(int8_t *to, Ints values) {
    const __m128i bytes = _mm_packs_epi16(narrowed(values), narrowed(values));
    std::memcpy(to, &bytes, LANES);
}
INLINE bool any_above(Floats values, float bound) {
    return _mm256_movemask_ps(_mm256_cmp_ps(values, all(bound), _CMP_GT_OQ));
}
INLINE __m256 eight_sums(Floats values) { return values; }
INLINE __m256 eight_peaks(Floats values) { return values; }

INLINE Native load_quarters(const char *from, size_t stride) {
    return _mm256_set_m128i(load<__m128i>(from + stride), load<__m128i>(from));
}

INLINE Floats add_quarters(Floats a, Floats b) {
    return _mm256_permute2f128_ps(a, b, 0x20) + _mm256_permute2f128_ps(a, b, 0x31);
}

#endif

INLINE float sum_of(Floats values) {
    const __m256 eight = eight_sums(values);
    __m128 four = _mm256_castps256_ps128(eight) + _mm256_extractf128_ps(eight, 1);
    four += _mm_movehl_ps(four, four);
    return four[0] + four[1];
}

INLINE float peak_of(Floats values) {
    const __m256 eight = eight_peaks(values);
    __m128 four = _mm_max_ps(_mm256_castps256_ps128(eight), _mm256_extractf128_ps(eight, 1));
    four = _mm_max_ps(four, _mm_movehl_ps(four, four));
    return four[0] > four[1] ? four[0] : four[1];
}

// Lane i of each group of four lanes is that group's sum in `v[i]`.
INLINE Floats interleaved(const Floats (&v)[4]) {
    const Floats a = WIDE(unpacklo_ps)(v[0], v[1]) + WIDE(unpackhi_ps)(v[0], v[1]);
    const Floats b = WIDE(unpacklo_ps)(v[2], v[3]) + WIDE(unpackhi_ps)(v[2], v[3]);
    return WIDE(shuffle_ps)(a, b, 0x44) + WIDE(shuffle_ps)(a, b, 0xEE);
}

// Horizontal sums of LANES vectors, given as `interleaved` fours: lane i is the sum of vector i.
INLINE Floats sums_of(Floats (&fours)[LANES / 4]) {
    UNROLLED for (int count = LANES / 4; count > 1; count /= 2) {
        UNROLLED for (int i = 0; i < count / 2; i++) {
            fours[i] = add_quarters(fours[2 * i], fours[2 * i + 1]);
        }
    }
    return fours[0];
}

// Sixteen bytes from each of LANES rows, so that lane i of every word is from row i.
INLINE void load_transposed(const char *from, size_t stride, Ints *words) {
    Native rows[4];
    UNROLLED for (int i = 0; i < 4; i++) { rows[i] = load_quarters(from + i * stride, 4 * stride); }
    const Native a = WIDE(unpacklo_epi32)(rows[0], rows[1]);
    const Native b = WIDE(unpackhi_epi32)(rows[0], rows[1]);
    const Native c = WIDE(unpacklo_epi32)(rows[2], rows[3]);
    const Native d = WIDE(unpackhi_epi32)(rows[2], rows[3]);
    words[0] = Ints(WIDE(unpacklo_epi64)(a, c));
    words[1] = Ints(WIDE(unpackhi_epi64)(a, c));
    words[2] = Ints(WIDE(unpacklo_epi64)(b, d));
    words[3] = Ints(WIDE(unpackhi_epi64)(b, d));
}

// a * b + c with one rounding, whatever the compiler would have chosen.
INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return WIDE(fmadd_ps)(a, b, c); }

// Replaces each byte, which must be under 16, by that entry of the table.
INLINE Ints looked_up(const int8_t (&table)[16], Ints indices) {
    const Native entries = load_quarters(reinterpret_cast<const char *>(table), 0);
    return Ints(WIDE(shuffle_epi8)(entries, Native(indices)));
}

} // namespace tiller
