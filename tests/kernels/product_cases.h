// Random matrix products.
#pragma once

#include "case.h"

void product(Case &test, ggml_type type) {
    const int64_t width =
        ggml_blck_size(type) * test.between(1, ggml_blck_size(type) > 32 ? 3 : 19);
    const int64_t outputs = test.between(16, 150), rows = row_count(test);
    const int64_t slices = test.one_in(4) ? 2 : 1, stride = width + (test.one_in(3) ? 5 : 0);
    std::vector<float> values = test.normal(stride * rows * slices);
    // Both sides round inputs to eight bits, in blocks of their own. Whole numbers lose nothing.
    const bool exact = test.one_in(2);
    for (size_t i = 0; i < values.size(); i++) {
        const bool is_peak = i % stride % 32 == 7;
        values[i] =
            exact ? (is_peak ? -127 : test.between(-127, 127)) : values[i] * (i % stride / 32 % 3);
    }
    ggml_tensor *all = test.tensor(GGML_TYPE_F32, {stride, rows, slices}, values);
    ggml_tensor *inputs =
        ggml_view_3d(test.context, all, width, rows, slices, all->nb[1], all->nb[2], 0);
    ggml_tensor *op = ggml_mul_mat(test.context, test.tensor(type, {width, outputs}), inputs);
    const double difference = test.difference(op);
    // A row's result must not depend on how many are multiplied with it, even in its last bit.
    ggml_tensor *first_row = ggml_view_1d(test.context, all, width, 0);
    const bool steady = test.starts_with(op, ggml_mul_mat(test.context, op->src[0], first_row));
    std::printf("%g %s\n", steady ? difference : INFINITY, exact ? "exact" : "rounded");
}
