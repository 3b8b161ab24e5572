// A seeded random operation, computed with and without Tiller's kernels.
// Every tensor has an allocation of its own, so that the address sanitizer sees each edge.
#pragma once

#include "ggml_cpu.h"

#include <ggml-cpu.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <memory>
#include <random>
#include <string>

void (*enable_kernels)(bool);

class Case {
  public:
    ggml_context *context = ggml_init({1 << 20, nullptr, true});
    std::mt19937 random;

    explicit Case(int seed) : random(seed) {}
    ~Case() { ggml_free(context); }

    int between(int least, int most) { return least + random() % (most - least + 1); }
    bool one_in(int count) { return between(1, count) == 1; }
    int one_of(std::vector<int> choices) { return choices[random() % choices.size()]; }

    std::vector<float> normal(size_t count) {
        std::normal_distribution<float> distribution;
        std::vector<float> values(count);
        std::generate(values.begin(), values.end(), [&] { return distribution(random); });
        return values;
    }

    ggml_tensor *allocated(ggml_tensor *tensor) {
        tensor->data = memory.emplace_back(new char[ggml_nbytes(tensor)]).get();
        return tensor;
    }

    ggml_tensor *tensor(ggml_type type, std::vector<int64_t> shape,
                        std::vector<float> values = {}) {
        ggml_tensor *made = allocated(ggml_new_tensor(context, type, shape.size(), shape.data()));
        if (values.empty()) {
            values = normal(ggml_nelements(made));
        }
        if (type == GGML_TYPE_I32) {
            std::copy(values.begin(), values.end(), static_cast<int32_t *>(made->data));
        } else {
            ggml_quantize_chunk(type, values.data(), made->data, 0, ggml_nrows(made), shape[0],
                                nullptr);
        }
        return made;
    }

    // The largest difference in any row, relative to the largest value in that row. Where there
    // is a `reference`, ggml computes that in place of `op`.
    double difference(ggml_tensor *op, bool rounds_alike = false,
                      ggml_tensor *reference = nullptr) {
        allocated(op);
        const auto theirs = computed(reference ? allocated(reference) : op, false, 1);
        const auto ours = computed(op, true, one_in(5) ? between(5, 32) : between(1, 4));
        double worst = 0;
        for (size_t first = 0; first < ours.size(); first += op->ne[0]) {
            double size = 1e-20, error = 0;
            for (size_t i = first; i < first + op->ne[0]; i++) {
                size = std::max<double>(size, std::abs(theirs[i]));
                error = std::isfinite(ours[i])
                            ? std::max<double>(error, std::abs(ours[i] - theirs[i]))
                            : INFINITY;
            }
            worst = std::max(worst, error / size);
        }
        // Where the two round differently, equal bits would mean that ggml computed both.
        std::printf("%s ", (rounds_alike ? has_kernel(op) : ours != theirs) ? "ours" : "theirs");
        return worst;
    }

    bool starts_with(ggml_tensor *op, ggml_tensor *part) {
        const auto whole = computed(op, true, 1), start = computed(allocated(part), true, 1);
        return std::equal(start.begin(), start.end(), whole.begin());
    }

  private:
    std::vector<std::unique_ptr<char[]>> memory;

    static bool has_kernel(const ggml_tensor *op) {
        const auto &types = ggml_backend_cpu_get_extra_buffer_types();
        return std::any_of(types.begin(), types.end(), [&](ggml_backend_buffer_type_t type) {
            return static_cast<ggml::cpu::extra_buffer_type *>(type->context)
                ->get_tensor_traits(op);
        });
    }

    std::vector<float> computed(ggml_tensor *op, bool with_kernels, int threads) {
        enable_kernels(with_kernels);
        ggml_cgraph *graph = ggml_new_graph(context);
        ggml_build_forward_expand(graph, op);
        ggml_cplan plan = ggml_graph_plan(graph, threads, nullptr);
        std::vector<uint8_t> work(plan.work_size, 0xFF);
        plan.work_data = work.data();
        std::memset(op->data, 0xFF, ggml_nbytes(op));
        ggml_graph_compute(graph, &plan);
        std::vector<float> results(ggml_nelements(op));
        if (op->type == GGML_TYPE_F16) {
            ggml_fp16_to_fp32_row(static_cast<ggml_fp16_t *>(op->data), results.data(),
                                  results.size());
        } else {
            std::memcpy(results.data(), op->data, ggml_nbytes(op));
        }
        return results;
    }
};

int row_count(Case &test) { return test.one_in(4) ? test.between(9, 140) : test.between(1, 8); }
