// Multiplies each row by a factor of its own, as experts' outputs are weighted. ggml treats that
// as a broadcast of single values, and takes 6% of the time of reading a prompt for it.
#include "kernels.h"

namespace tiller {
namespace {

class Scaling : public Kernel {
    bool work_size(int, const ggml_tensor *, size_t &size) override {
        size = 0;
        return true;
    }

    bool compute_forward(ggml_compute_params *params, ggml_tensor *op) override {
        const int64_t rows = ggml_nrows(op), width = op->ne[0];
        const float *from = static_cast<const float *>(op->src[0]->data);
        const float *factors = static_cast<const float *>(op->src[1]->data);
        float *to = static_cast<float *>(op->data);
        const int64_t end = rows * (params->thread + 1) / params->threads;
        for (int64_t row = rows * params->thread / params->threads; row < end; row++) {
            const float factor = factors[row];
            for (int64_t i = row * width; i < (row + 1) * width; i++) {
                to[i] = from[i] * factor;
            }
        }
        return true;
    }
};

bool holds_floats(const ggml_tensor *tensor) {
    return tensor->type == GGML_TYPE_F32 && ggml_is_contiguous(tensor);
}

} // namespace

Kernel *scaling_kernel(const ggml_tensor *op) {
    static Scaling kernel;
    const ggml_tensor *factors = op->src[1];
    const bool applies = factors->ne[0] == 1 && ggml_nrows(factors) == ggml_nrows(op) &&
                         holds_floats(op) && holds_floats(op->src[0]) && holds_floats(factors);
    return applies ? &kernel : nullptr;
}

} // namespace tiller
