// Each function gives the kernel for an operation, or null to leave it to ggml.
#pragma once

#include "ggml_cpu.h"

#include <cstdint>

namespace tiller {

using Kernel = ggml::cpu::tensor_traits;

Kernel *product_kernel(const ggml_tensor *op);
Kernel *product_kernel_of(ggml_type weights);
Kernel *half_product_kernel(const ggml_tensor *op);
Kernel *scaling_kernel(const ggml_tensor *op);
Kernel *copying_kernel(const ggml_tensor *op);
Kernel *attention_kernel(const ggml_tensor *op);

// Aligns ggml's unaligned work buffer. Request `alignof(Item)` extra bytes in `work_size`.
template <class Item> Item *work_of(const ggml_compute_params *params) {
    char *work = static_cast<char *>(params->work);
    return reinterpret_cast<Item *>(work + -reinterpret_cast<uintptr_t>(work) % alignof(Item));
}

inline char *address(const ggml_tensor *tensor, int64_t i1, int64_t i2 = 0, int64_t i3 = 0) {
    const size_t *steps = tensor->nb;
    return static_cast<char *>(tensor->data) + i1 * steps[1] + i2 * steps[2] + i3 * steps[3];
}

} // namespace tiller
