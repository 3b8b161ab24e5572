// Random matrix products, plain and by experts.
#pragma once

#include "case.h"

// Both sides round inputs to eight bits, a little differently. Whole numbers lose nothing, and the
// largest ones, all of one sign, would overflow a sum that is too narrow.
enum Values { ROUNDED, WHOLE, LARGEST };

std::vector<float> input_values(Case &test, Values kind, int64_t stride, int64_t rows) {
    std::vector<float> values = test.normal(stride * rows);
    for (size_t i = 0; i < values.size(); i++) {
        const bool is_peak = i % stride % 32 == 7;
        values[i] = kind == ROUNDED ? values[i] * (i % stride / 32 % 3)
                    : kind == WHOLE ? (is_peak ? -127 : test.between(-127, 127))
                                    : (i / stride % 2 ? 127 : -127);
    }
    return values;
}

ggml_tensor *weights_for(Case &test, Values kind, ggml_type type, std::vector<int64_t> shape) {
    std::vector<float> values = test.normal(shape[0] * shape[1] * shape[2]);
    for (size_t i = 0; kind == LARGEST && i < values.size(); i++) {
        // Every other row starts its groups low, so that formats with a minimum use their top too.
        const bool is_low = i / shape[0] % 2 && i % 32 == 0;
        values[i] = is_low ? -1 : 1;
    }
    return test.tensor(type, shape, values);
}

ggml_tensor *widened(Case &test, const ggml_tensor *halves) {
    std::vector<float> values(ggml_nelements(halves));
    ggml_fp16_to_fp32_row(static_cast<ggml_fp16_t *>(halves->data), values.data(), values.size());
    return test.tensor(GGML_TYPE_F32, {halves->ne[0], halves->ne[1], halves->ne[2]}, values);
}

// Each token's experts, with room to spare as in llama.cpp. A choice of -1 is no expert.
ggml_tensor *choices_for(Case &test, int experts, int used, int tokens) {
    std::vector<float> choices;
    const bool skips = test.one_in(4);
    for (int token = 0; token < tokens; token++) {
        std::vector<float> order(experts);
        std::iota(order.begin(), order.end(), 0);
        std::shuffle(order.begin(), order.end(), test.random);
        for (float expert : order) {
            choices.push_back(skips && test.one_in(3) ? -1 : expert);
        }
    }
    ggml_tensor *all = test.tensor(GGML_TYPE_I32, {experts, tokens}, choices);
    return ggml_view_2d(test.context, all, used, tokens, all->nb[1], 0);
}

void product(Case &test, ggml_type type) {
    const int64_t block = std::max<int64_t>(32, ggml_blck_size(type));
    // F16 has no blocks, and a width that does not fill whole vectors is left to ggml.
    const bool is_odd = type == GGML_TYPE_F16 && test.one_in(5);
    const int64_t width = is_odd ? 13 : block * test.between(1, block > 32 ? 3 : 19);
    const int64_t stride = width + (test.one_in(3) ? 5 : 0);
    const int experts = test.one_in(2) ? test.between(1, 6) : 0;
    const int used = experts ? test.between(1, experts) : 0;
    const int outputs = test.between(32, experts ? 70 : 150);
    const int count = test.one_in(15) ? test.between(190, 420) : row_count(test);
    // A token gives all its experts one row, or each a row of its own.
    const int rows = experts ? test.one_of({1, used}) : count;
    const int slices = experts ? count : test.one_of({1, 1, 1, 2});
    const Values kind = Values(test.one_of({ROUNDED, ROUNDED, WHOLE, WHOLE, LARGEST}));

    ggml_tensor *all = test.tensor(GGML_TYPE_F32, {stride, rows, slices},
                                   input_values(test, kind, stride, rows * slices));
    ggml_tensor *weights = weights_for(test, kind, type, {width, outputs, std::max(experts, 1)});
    ggml_tensor *choices = experts ? choices_for(test, experts, used, count) : nullptr;
    const auto product_of = [&](ggml_tensor *matrix, int some_rows, int some_slices) {
        ggml_context *context = test.context;
        ggml_tensor *inputs =
            ggml_view_3d(context, all, width, some_rows, some_slices, all->nb[1], all->nb[2], 0);
        return experts ? ggml_mul_mat_id(
                             context, matrix, inputs,
                             ggml_view_2d(context, choices, used, some_slices, choices->nb[1], 0))
                       : ggml_mul_mat(context, matrix, inputs);
    };
    ggml_tensor *op = product_of(weights, rows, slices), *reference = nullptr;
    // On some CPUs ggml adds up products of F16 in F16, which is too rough to compare with.
    if (type == GGML_TYPE_F16 && !is_odd) {
        reference = product_of(widened(test, weights), rows, slices);
    }
    const double difference = test.difference(op, true, reference);
    // A token's result must not depend on how many are multiplied with it, even in its last bit.
    const bool steady = test.starts_with(op, product_of(weights, experts ? rows : 1, 1));
    std::printf("%g %s\n", steady ? difference : INFINITY, kind == ROUNDED ? "rounded" : "exact");
}
