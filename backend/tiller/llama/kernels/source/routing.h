// Groups the rows of a product by the expert that multiplies them, so that each is read once.
// A plain product has one expert.
#pragma once

#include "kernels.h"

#include <algorithm>
#include <cstring>
#include <vector>

namespace tiller {

// The most rows in a pass: few enough that their sums stay in the first-level cache.
constexpr int64_t ROWS_IN_PASS = 192;

// Rows of one expert that are multiplied together. `first` counts among the sorted rows.
struct Pass {
    int32_t expert, first, rows;
};

class Routing {
  public:
    struct Route {
        const char *input;
        char *output;
        int32_t pass, position;
    };

    std::vector<Pass> passes;
    // In the order of the inputs, so rows that several experts multiply are neighbours.
    std::vector<Route> routes;
    // In the order of the passes.
    std::vector<const char *> inputs;
    std::vector<char *> outputs;

    // Each thread lays out the same routing, which is quicker than waiting for one to. The first
    // also clears the outputs of rows that have no expert.
    void lay_out(const ggml_tensor *op, int thread) {
        list_rows(op, thread == 0);
        passes.clear();
        int32_t first = 0;
        for (int32_t expert = 0; expert < int32_t(counts.size()); expert++) {
            const int32_t rows = counts[expert], shares = (rows + ROWS_IN_PASS - 1) / ROWS_IN_PASS;
            cursors[expert] = {int32_t(passes.size()), 0};
            for (int32_t left = rows, share = shares; share; share--) {
                // Multiples of twelve fill the registers of every instruction set.
                const int32_t size = std::min(left, (left / share + 11) / 12 * 12);
                passes.push_back({expert, first, size});
                first += size, left -= size;
            }
        }
        inputs.resize(routes.size());
        outputs.resize(routes.size());
        for (Route &route : routes) {
            Cursor &cursor = cursors[route.pass];
            route.pass = cursor.pass, route.position = cursor.position;
            const int32_t place = passes[cursor.pass].first + cursor.position;
            inputs[place] = route.input, outputs[place] = route.output;
            if (++cursor.position == passes[cursor.pass].rows) {
                cursor = {cursor.pass + 1, 0};
            }
        }
    }

  private:
    struct Cursor {
        int32_t pass, position;
    };

    std::vector<int32_t> counts;
    std::vector<Cursor> cursors;

    // Leaves each route's expert in its `pass`.
    void list_rows(const ggml_tensor *op, bool clears) {
        const ggml_tensor *rows = op->src[1];
        const ggml_tensor *choices = op->op == GGML_OP_MUL_MAT_ID ? op->src[2] : nullptr;
        counts.assign(op->src[0]->ne[2], 0);
        cursors.resize(counts.size());
        routes.clear();
        for (int64_t token = 0; token < op->ne[2]; token++) {
            for (int64_t row = 0; row < op->ne[1]; row++) {
                int32_t expert = 0;
                if (choices) {
                    std::memcpy(&expert, address(choices, token) + row * choices->nb[0], 4);
                }
                char *output = address(op, row, token);
                if (expert < 0) {
                    std::memset(output, 0, clears ? op->ne[0] * sizeof(float) : 0);
                    continue;
                }
                counts[expert]++;
                routes.push_back({address(rows, row % rows->ne[1], token), output, expert, 0});
            }
        }
    }
};

} // namespace tiller
