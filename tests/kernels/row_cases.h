// Random operations that go row by row: the weighting of experts' outputs, casts and paddings.
#pragma once

#include "case.h"

void scaling(Case &test) {
    const int64_t width = test.between(1, 99), used = test.between(1, 8), rows = row_count(test);
    ggml_tensor *values = test.tensor(GGML_TYPE_F32, {width, used, rows});
    // Factors that tokens share are left to ggml.
    ggml_tensor *factors = test.tensor(GGML_TYPE_F32, {1, used, test.one_in(5) ? 1 : rows});
    std::printf("%g exact\n", test.difference(ggml_mul(test.context, values, factors), true));
}

void copying(Case &test) {
    ggml_context *context = test.context;
    ggml_tensor *values = test.tensor(GGML_TYPE_F32, {test.between(1, 70), test.between(1, 12),
                                                      row_count(test), test.between(1, 2)});
    if (test.one_in(2)) {
        values = ggml_permute(context, values, 0, 2, 1, 3);
    }
    // Any padding but at the end of the third dimension is left to ggml.
    int sides[8] = {};
    sides[5] = test.between(0, 40);
    sides[test.one_in(3) ? test.between(0, 7) : 5] += 1;
    ggml_tensor *op = test.one_in(2)
                          ? ggml_cast(context, values, GGML_TYPE_F16)
                          : ggml_pad_ext(context, values, sides[0], sides[1], sides[2], sides[3],
                                         sides[4], sides[5], sides[6], sides[7]);
    std::printf("%g exact\n", test.difference(op, true));
}
