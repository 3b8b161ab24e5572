// Times attention on one thread, with and without a library of kernels. bench/attention.py runs it.
// Usage: attention LIBRARY TYPE WIDTH HEADS KV_HEADS ROWS DEPTH
// Prints GFLOP/s of CPU time: llama.cpp's, the library's, and the limit of bare multiply-adds.
#include "simd.h"

#include <ggml-cpu.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <ctime>
#include <dlfcn.h>
#include <random>
#include <string>
#include <vector>

namespace {

using namespace tiller;

template <class Work> double seconds_of(Work work) {
    const std::clock_t start = std::clock();
    work();
    return double(std::clock() - start) / CLOCKS_PER_SEC;
}

double limit() {
    constexpr int SUMS = 12, STEPS = 2'000'000;
    static volatile float opaque = 0.5;
    const double seconds = seconds_of([] {
        const Floats factor = all(opaque);
        Floats sums[SUMS];
        UNROLLED for (Floats &sum : sums) { sum = all(opaque); }
        for (int step = 0; step < STEPS; step++) {
            UNROLLED for (Floats &sum : sums) { sum = sum * factor + factor; }
        }
        UNROLLED for (Floats sum : sums) { opaque = sum_of(sum) / (2 * LANES); }
    });
    return 2.0 * LANES * SUMS * STEPS / seconds;
}

// Random values, with the heads of one token together, as llama.cpp keeps them.
ggml_tensor *by_head(ggml_context *context, ggml_type type, int width, int heads, int tokens) {
    constexpr int DISTINCT = 251;
    static std::mt19937 random;
    std::normal_distribution<float> normal;
    std::vector<float> values(width);
    ggml_tensor *tensor = ggml_new_tensor_3d(context, type, width, heads, tokens);
    char *to = static_cast<char *>(tensor->data);
    for (int i = 0; i < heads * tokens; i++, to += tensor->nb[1]) {
        if (i < DISTINCT) {
            std::generate(values.begin(), values.end(), [&] { return normal(random); });
            ggml_quantize_chunk(type, values.data(), to, 0, 1, width, nullptr);
        } else {
            std::memcpy(to, to - DISTINCT * tensor->nb[1], tensor->nb[1]);
        }
    }
    return ggml_permute(context, tensor, 0, 2, 1, 3);
}

} // namespace

int main(int, char **arguments) {
    void *library = dlopen(arguments[1], RTLD_NOW);
    if (!library || !reinterpret_cast<bool (*)()>(dlsym(library, "tiller_join_ggml"))()) {
        return 1;
    }
    const auto enable = reinterpret_cast<void (*)(bool)>(dlsym(library, "tiller_enable_kernels"));
    ggml_cpu_init();
    const std::string name = arguments[2];
    const ggml_type type = name == "q8_0"   ? GGML_TYPE_Q8_0
                           : name == "q4_0" ? GGML_TYPE_Q4_0
                                            : GGML_TYPE_F16;
    const auto number = [&](int index) { return std::stoi(arguments[index]); };
    const int width = number(3), heads = number(4), kv_heads = number(5), rows = number(6);
    const int depth = number(7), cells = GGML_PAD(depth + rows, 256);

    ggml_context *context = ggml_init({1 << 30, nullptr, false});
    ggml_tensor *mask = ggml_new_tensor_2d(context, GGML_TYPE_F16, cells, rows);
    for (int i = 0; i < cells * rows; i++) {
        static_cast<ggml_fp16_t *>(mask->data)[i] =
            ggml_fp32_to_fp16(i % cells <= depth + i / cells ? 0 : -INFINITY);
    }
    ggml_tensor *op = ggml_flash_attn_ext(
        context, by_head(context, GGML_TYPE_F32, width, heads, rows),
        by_head(context, type, width, kv_heads, cells),
        by_head(context, type, width, kv_heads, cells), mask, 1 / std::sqrt(width), 0, 0);
    ggml_cgraph *graph = ggml_new_graph(context);
    ggml_build_forward_expand(graph, op);

    // Between two visits to a layer, a model's weights push its KV cache out of the CPU's caches.
    std::vector<char> weights(64 << 20);
    const double operations = 4.0 * width * heads * rows * (depth + (rows + 1) / 2.0);
    double best[3] = {}, spent[2] = {};
    for (int round = 0; round < 9; round++) {
        for (const bool ours : {false, true}) {
            if (spent[ours] > 0.6) {
                continue;
            }
            enable(ours);
            ggml_cplan plan = ggml_graph_plan(graph, 1, nullptr);
            std::vector<uint8_t> work(plan.work_size);
            plan.work_data = work.data();
            std::for_each(weights.begin(), weights.end(), [](char &weight) { weight++; });
            const double seconds = seconds_of([&] { ggml_graph_compute(graph, &plan); });
            spent[ours] += seconds;
            best[ours] = std::max(best[ours], operations / seconds);
        }
        best[2] = std::max(best[2], limit());
    }
    std::printf("%g %g %g\n", best[0] / 1e9, best[1] / 1e9, best[2] / 1e9);
}
