// Put before the kernels' source, this makes their AVX-512 or AVX-VNNI build run on AVX2.
// SIMDe computes the intrinsics. Define EMULATE_AVX512 for the first, and nothing for the second.
#pragma once
#pragma GCC system_header

#include <immintrin.h>

#define SIMDE_ENABLE_NATIVE_ALIASES
#define SIMDE_NO_INLINE
#include <simde/x86/avx512.h>

#ifndef EMULATE_AVX512
#define __AVXVNNI__ 1
#else
#define __AVX512VNNI__ 1

// The intrinsics that SIMDe 0.7.4 lacks, after Intel's descriptions.
namespace emulated {

template <class Lane> using Sixteen __attribute__((vector_size(16 * sizeof(Lane)))) = Lane;

template <class To, class From, class Result, class Vector> Result converted(Vector values) {
    return Result(__builtin_convertvector(Sixteen<From>(values), Sixteen<To>));
}

template <class Half, class Whole> Half half(const Whole &whole, int index) {
    Half half;
    __builtin_memcpy(&half, reinterpret_cast<const char *>(&whole) + index * sizeof half,
                     sizeof half);
    return half;
}

template <class Whole, class From, class Convert>
Whole by_halves(const From (&values)[2], Convert convert) {
    const decltype(convert(values[0])) results[] = {convert(values[0]), convert(values[1])};
    return half<Whole>(results, 0);
}

inline __m512 cvtph_ps(__m256i values) {
    return by_halves<__m512>({half<__m128i>(values, 0), half<__m128i>(values, 1)},
                             [](__m128i eight) { return _mm256_cvtph_ps(eight); });
}

inline __m512i cvtps_epi32(__m512 values) {
    return by_halves<__m512i>({half<__m256>(values, 0), half<__m256>(values, 1)},
                              [](__m256 eight) { return _mm256_cvtps_epi32(eight); });
}

inline __m512 shuffle_f32x4(__m512 a, __m512 b, int choices) {
    __m512 result;
    for (int lane = 0; lane < 16; lane++) {
        result[lane] = (lane < 8 ? a : b)[4 * (choices >> lane / 4 * 2 & 3) + lane % 4];
    }
    return result;
}

} // namespace emulated

#undef _mm512_extractf32x8_ps
#undef _mm512_shuffle_f32x4
#define _mm512_cvtepi32_epi16 emulated::converted<int16_t, int32_t, __m256i>
#define _mm512_cvtepi32_epi8 emulated::converted<int8_t, int32_t, __m128i>
#define _mm512_cvtepi8_epi32 emulated::converted<int32_t, int8_t, __m512i>
#define _mm512_cvtph_ps emulated::cvtph_ps
#define _mm512_cvtps_epi32 emulated::cvtps_epi32
#define _mm512_extractf32x8_ps emulated::half<__m256>
#define _mm512_shuffle_f32x4 emulated::shuffle_f32x4
#endif
