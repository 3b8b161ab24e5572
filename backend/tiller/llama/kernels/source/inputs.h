// Input rows, rounded to eight bits in blocks as long as the weights' blocks, as ggml rounds them.
#pragma once

#include "formats.h"

namespace tiller {

// Four bytes in every lane. Broadcast as a float, since AMD's integer broadcast takes a vector
// pipe.
INLINE Ints everywhere(const void *bytes) { return Ints(all(load<float>(bytes))); }

template <class Shape> struct Inputs {
    using Dot = typename Shape::Dot;

    typename Dot::Input values[Shape::WEIGHTS];
    float scale;
    // What the format's ZERO adds to the products of each part, negated.
    int32_t offsets[Shape::ZERO ? Shape::GROUPS * Shape::PARTS : 1];
    // The sum of each group's inputs, negated, to multiply by the group's minimum.
    float sums[Shape::HAS_MINIMUM ? Shape::GROUPS : 1];

    void quantise(const char *floats) {
        const auto vector = [&](int first) { return load<Floats>(floats + first * sizeof(float)); };
        Floats sizes[2] = {};
        UNROLLED for (int i = 0; i < Shape::WEIGHTS; i += LANES) {
            sizes[i / LANES % 2] = larger(sizes[i / LANES % 2], larger(vector(i), -vector(i)));
        }
        const float step = scale = peak_of(larger(sizes[0], sizes[1])) / 127;
        const float factor = step > 1e-30f ? 1 / step : 0;
        constexpr int PART = GROUP / Shape::PARTS;
        for (int part = 0; part < Shape::GROUPS * Shape::PARTS; part++) {
            Ints sum = {};
            UNROLLED for (int i = 0; i < PART; i += LANES) {
                const Ints whole = rounded(vector(part * PART + i) * factor);
                Dot::store(values + part * PART + i, whole);
                sum += whole;
            }
            if constexpr (Shape::ZERO != 0) {
                offsets[part] = Dot::offset(sum * -Shape::ZERO);
            }
            if constexpr (Shape::HAS_MINIMUM) {
                sums[part] = -step * sum_of(to_floats(sum));
            }
        }
    }

    // What a part's partial sum starts at.
    INLINE Ints start(int part) const { return Shape::ZERO ? everywhere(offsets + part) : Ints{}; }

    // The inputs that meet one operand of weights, in every lane.
    INLINE Ints operand(int part, int number) const {
        const char *bytes = reinterpret_cast<const char *>(values);
        return everywhere(bytes + 4 * (part * Shape::OPERANDS_IN_PART + number));
    }
};

} // namespace tiller
