// Copies of floats that pad a tensor or narrow it to F16, as an encoder's keys and values are in
// every layer. ggml makes them one value at a time, in a fifth of a short embedding's time.
#include "kernels.h"

#include <ggml-cpu.h>

#include <cstring>

namespace tiller {
namespace {

class Copying : public Kernel {
    bool work_size(int, const ggml_tensor *, size_t &size) override {
        size = 0;
        return true;
    }

    bool compute_forward(ggml_compute_params *params, ggml_tensor *op) override {
        const int64_t slices = op->ne[2] * op->ne[3];
        const int64_t end = slices * (params->thread + 1) / params->threads;
        for (int64_t slice = slices * params->thread / params->threads; slice < end; slice++) {
            const int64_t i2 = slice % op->ne[2], i3 = slice / op->ne[2];
            if (i2 >= op->src[0]->ne[2]) {
                std::memset(address(op, 0, i2, i3), 0, op->nb[2]);
                continue;
            }
            for (int64_t i1 = 0; i1 < op->ne[1]; i1++) {
                copy_row(address(op->src[0], i1, i2, i3), address(op, i1, i2, i3), op);
            }
        }
        return true;
    }

    static void copy_row(const void *from, void *to, const ggml_tensor *op) {
        if (op->type == GGML_TYPE_F16) {
            ggml_cpu_fp32_to_fp16(static_cast<const float *>(from), static_cast<ggml_fp16_t *>(to),
                                  op->ne[0]);
        } else {
            std::memcpy(to, from, op->nb[1]);
        }
    }
};

// A padding's parameters are how much goes before and after each dimension, and whether it wraps.
bool only_appends_slices(const ggml_tensor *op) {
    const int32_t wanted[9] = {0, 0, 0, 0, 0, op->op_params[5], 0, 0, 0};
    return std::memcmp(op->op_params, wanted, sizeof wanted) == 0;
}

} // namespace

Kernel *copying_kernel(const ggml_tensor *op) {
    static Copying kernel;
    const ggml_tensor *from = op->src[0];
    const bool is_known = op->op == GGML_OP_PAD
                              ? only_appends_slices(op)
                              : op->type == GGML_TYPE_F16 && ggml_are_same_shape(op, from);
    // Threads share out the slices, so a tensor with one is left to ggml.
    const bool applies = is_known && op->ne[2] > 1 && from->type == GGML_TYPE_F32 &&
                         from->nb[0] == sizeof(float) && ggml_is_contiguous(op);
    return applies ? &kernel : nullptr;
}

} // namespace tiller
