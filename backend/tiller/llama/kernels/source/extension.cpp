// Hooks into ggml's CPU backend, which asks its "extra buffer types" before it computes an op.
#include "kernels.h"

#include <atomic>
#include <cstring>

namespace tiller {
namespace {

using Extra = ggml::cpu::extra_buffer_type;

std::atomic<bool> enabled = false;

Kernel *kernel_for(const ggml_tensor *op) {
    if (!enabled) {
        return nullptr;
    }
    switch (op->op) {
    case GGML_OP_MUL_MAT:
    case GGML_OP_MUL_MAT_ID:
        return product_kernel(op);
    case GGML_OP_MUL:
        return scaling_kernel(op);
    case GGML_OP_CPY:
    case GGML_OP_PAD:
        return copying_kernel(op);
    case GGML_OP_FLASH_ATTN_EXT:
        return attention_kernel(op);
    default:
        return nullptr;
    }
}

// Wraps ggml's weight repacking. Weights that our kernels can read are not repacked, so they stay
// memory-mapped from the file. Everything else is delegated.
class Extension : public Extra {
  public:
    explicit Extension(Extra *repacking) : repacking(repacking) {}

    bool supports_op(ggml_backend_dev_t device, const ggml_tensor *op) override {
        // Weights without data are still being allocated. Repacked ones stay with ggml's kernels.
        const bool declined = !op->src[0]->data && kernel_for(op);
        return !declined && repacking->supports_op(device, op);
    }

    Kernel *get_tensor_traits(const ggml_tensor *op) override {
        if (Kernel *theirs = repacking->get_tensor_traits(op)) {
            return theirs;
        }
        Kernel *ours = kernel_for(op);
        // Another extension, such as AMX, may hold the weights in a layout of its own.
        const ggml_backend_buffer_t buffer = ours ? op->src[0]->buffer : nullptr;
        return buffer && !ggml_backend_buffer_is_host(buffer) ? nullptr : ours;
    }

  private:
    Extra *repacking;
};

// Keeps the types of weights that we multiply from ggml's AMX kernels, which would have the first
// pick. Those crash on quantised weights where GCC 12 built them without scripts/llama-cpp.cmake.
class AmxForOtherTypes : public Extra {
  public:
    explicit AmxForOtherTypes(Extra *amx) : amx(amx) {}

    bool supports_op(ggml_backend_dev_t device, const ggml_tensor *op) override {
        const ggml_tensor *weights = op->src[0];
        const bool declined =
            enabled && weights && !weights->data && product_kernel_of(weights->type);
        return !declined && amx->supports_op(device, op);
    }

    Kernel *get_tensor_traits(const ggml_tensor *op) override { return amx->get_tensor_traits(op); }

  private:
    Extra *amx;
};

template <class Front> bool stand_before(const char *name) {
    for (ggml_backend_buffer_type_t type : ggml_backend_cpu_get_extra_buffer_types()) {
        if (std::strcmp(ggml_backend_buft_name(type), name) == 0) {
            type->context = new Front(static_cast<Extra *>(type->context));
            return true;
        }
    }
    return false;
}

bool install() {
    stand_before<AmxForOtherTypes>("AMX");
    return stand_before<Extension>("CPU_REPACK");
}

} // namespace
} // namespace tiller

#define EXPORTED extern "C" __attribute__((visibility("default")))

// Returns false if ggml was built without the CPU_REPACK buffer type to hook into.
EXPORTED bool tiller_join_ggml() {
    static const bool installed = tiller::install();
    return installed;
}

// The kernels need other work buffers than ggml's, so switch only while nothing is being computed.
EXPORTED void tiller_enable_kernels(bool enable) { tiller::enabled = enable; }
