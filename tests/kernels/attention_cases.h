// Random attention operations.
#pragma once

#include "case.h"

// Each cell belongs to all sequences, to one, or to none, and a row sees those up to its own,
// or a sliding window of them.
std::vector<float> mask_for(Case &test, int columns, int rows) {
    const int sequences = test.between(1, 4), shared = test.between(0, columns);
    const int run = test.one_of({1, 1, 40}), rows_together = test.one_of({1, 30});
    const int window = test.one_in(3) ? test.between(1, 128) : columns;
    std::vector<float> mask(columns * rows, -INFINITY);
    for (int row = 0; row < rows; row++) {
        const int end = columns - (rows - 1 - row) / 2;
        const int first = test.one_in(8) ? test.between(0, columns) : std::max(0, end - window);
        for (int cell = first; cell < end; cell++) {
            if (cell < shared || cell / run % (sequences + 1) == row / rows_together % sequences) {
                mask[row * columns + cell] = 0;
            }
        }
    }
    return mask;
}

ggml_type cache_type(Case &test, int width) {
    return width % 32 ? GGML_TYPE_F16
                      : ggml_type(test.one_of({GGML_TYPE_F16, GGML_TYPE_F16, GGML_TYPE_Q8_0,
                                               GGML_TYPE_Q8_0, GGML_TYPE_Q4_0}));
}

void attention(Case &test, bool is_prompt) {
    const int key_width = test.one_of({16, 64, 64, 64, 80, 96, 128, 128, 256, 576});
    const int value_width = key_width == 576 ? 512
                            : test.one_in(4) ? test.one_of({32, 48, 128})
                                             : key_width;
    const int shared_heads = test.between(1, key_width > 128 ? 1 : 3),
              heads = shared_heads * test.one_of({1, 1, 2, 3, 4, 5, 8});
    const bool listed = test.one_in(3), weighs = test.one_in(8);
    const int cells = test.between(1, 330), columns = listed ? test.between(1, cells) : cells;
    const int rows = is_prompt ? test.between(10, 400 / heads + 30) : row_count(test),
              slices = listed ? test.between(1, 3) : 1;

    std::vector<float> mask = mask_for(test, columns, rows * slices), lists;
    for (int slice = 0; listed && slice < slices; slice++) {
        std::vector<int> order(cells);
        std::iota(order.begin(), order.end(), 0);
        std::shuffle(order.begin() + test.between(0, cells), order.end(), test.random);
        const int used = test.between(columns / 2, columns);
        for (int column = 0; column < columns; column++) {
            lists.push_back(column < used ? order[column] : -1);
            for (int row = 0; row < rows && column >= used; row++) {
                mask[(slice * rows + row) * columns + column] = -INFINITY;
            }
        }
    }
    if (const auto seen = std::find(mask.rbegin(), mask.rend(), 0); weighs && seen != mask.rend()) {
        *seen = -1.5;
    }

    // ggml rounds queries to f16, or to Q8_0 for a quantised cache. Neither changes these.
    std::vector<float> query_values = test.normal(key_width * heads * rows * slices);
    const int sharpness = test.one_of({1, 1, 8});
    for (size_t i = 0; i < query_values.size(); i++) {
        const float whole = std::clamp(std::round(32 * query_values[i]), -127.0f, 127.0f);
        query_values[i] = (i % 32 == 7 ? 127 : whole) / 32 * sharpness;
    }
    // llama.cpp keeps the heads of one token together.
    const auto by_head = [&](ggml_tensor *tensor) {
        return ggml_permute(test.context, tensor, 0, 2, 1, 3);
    };
    ggml_tensor *q =
        by_head(test.tensor(GGML_TYPE_F32, {key_width, heads, rows, slices}, query_values));
    ggml_tensor *k =
        by_head(test.tensor(cache_type(test, key_width), {key_width, shared_heads, cells}));
    ggml_tensor *v =
        by_head(test.tensor(cache_type(test, value_width), {value_width, shared_heads, cells}));
    ggml_tensor *m = test.tensor(GGML_TYPE_F16, {columns, rows, 1, slices}, mask);
    const float scale = 1 / std::sqrt(key_width);
    ggml_tensor *op =
        listed ? ggml_flash_attn_ext_rows(test.context, q, k, v, m,
                                          test.tensor(GGML_TYPE_I32, {columns, slices}, lists),
                                          scale, 0, 0)
               : ggml_flash_attn_ext(test.context, q, k, v, m, scale, 0, 0);
    if (test.one_in(3)) {
        ggml_flash_attn_ext_add_sinks(op, test.tensor(GGML_TYPE_F32, {heads}));
    }
    std::printf("%g %s\n", test.difference(op), weighs ? "weighed" : "exact");
}
