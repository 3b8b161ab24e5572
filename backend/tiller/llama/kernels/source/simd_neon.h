// SIMD primitives for 64-bit Arm with dot products. Each does what its twin in simd_x86.h does.
#pragma once

#include "portable.h"

#include <arm_neon.h>

namespace tiller {

constexpr int LANES = 4, REGISTERS = 32;

typedef float Floats __attribute__((vector_size(4 * LANES)));
typedef int32_t Ints __attribute__((vector_size(4 * LANES)));

INLINE Floats all(float value) { return vdupq_n_f32(value); }
INLINE Ints all(int32_t value) { return vdupq_n_s32(value); }
INLINE Ints rounded(Floats values) { return vcvtnq_s32_f32(values); }
INLINE Floats larger(Floats a, Floats b) { return vmaxq_f32(a, b); }
INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
INLINE float sum_of(Floats values) { return vaddvq_f32(values); }
INLINE float peak_of(Floats values) { return vmaxvq_f32(values); }
INLINE bool any_above(Floats values, float bound) { return peak_of(values) > bound; }

INLINE Floats from_halves(int16x4_t halves) { return vcvt_f32_f16(vreinterpret_f16_s16(halves)); }
INLINE Floats broadcast_half(const char *from) {
    return from_halves(vdup_n_s16(load<int16_t>(from)));
}
INLINE Floats load_halves(const char *from) { return from_halves(load<int16x4_t>(from)); }
INLINE Floats low_halves(Ints values) { return from_halves(vmovn_s32(values)); }

INLINE Ints load_bytes(const char *from) {
    const int8x8_t bytes = vreinterpret_s8_s32(vdup_n_s32(load<int32_t>(from)));
    return vmovl_s16(vget_low_s16(vmovl_s8(bytes)));
}
INLINE void store_bytes(int8_t *to, Ints values) {
    const int16x4_t halves = vmovn_s32(values);
    const int8x8_t bytes = vmovn_s16(vcombine_s16(halves, halves));
    std::memcpy(to, &bytes, LANES);
}

INLINE Floats interleaved(const Floats (&v)[4]) {
    return vpaddq_f32(vpaddq_f32(v[0], v[1]), vpaddq_f32(v[2], v[3]));
}

// A vector is one group of four lanes, so `interleaved` has left nothing to add.
INLINE Floats sums_of(Floats (&fours)[1]) { return fours[0]; }

INLINE void load_transposed(const char *from, size_t stride, Ints *words) {
    const auto row = [&](int i) { return load<int32x4_t>(from + i * stride); };
    const int64x2_t a = vreinterpretq_s64_s32(vzip1q_s32(row(0), row(1)));
    const int64x2_t b = vreinterpretq_s64_s32(vzip2q_s32(row(0), row(1)));
    const int64x2_t c = vreinterpretq_s64_s32(vzip1q_s32(row(2), row(3)));
    const int64x2_t d = vreinterpretq_s64_s32(vzip2q_s32(row(2), row(3)));
    words[0] = Ints(vzip1q_s64(a, c));
    words[1] = Ints(vzip2q_s64(a, c));
    words[2] = Ints(vzip1q_s64(b, d));
    words[3] = Ints(vzip2q_s64(b, d));
}

INLINE Ints looked_up(const int8_t (&table)[16], Ints indices) {
    return Ints(vqtbl1q_s8(vld1q_s8(table), uint8x16_t(indices)));
}

} // namespace tiller
