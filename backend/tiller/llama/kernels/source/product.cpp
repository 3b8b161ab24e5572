// Quantised matrix multiplication, plain (MUL_MAT) and by experts (MUL_MAT_ID), straight from the
// mapped file.
#include "kernels.h"
#include "panels.h"
#include "routing.h"
#include "shares.h"

#include <array>

namespace tiller {
namespace {

template <class Format> class Product : public Kernel {
    using Inputs = tiller::Inputs<typename Format::Shape>;

    static int64_t blocks_of(const ggml_tensor *op) { return op->src[0]->ne[0] / Format::WEIGHTS; }

    bool work_size(int threads, const ggml_tensor *op, size_t &size) override {
        size = Shares::work_size(threads) + ggml_nrows(op) * blocks_of(op) * sizeof(Inputs);
        return true;
    }

    bool compute_forward(ggml_compute_params *params, ggml_tensor *op) override {
        thread_local Routing routing;
        routing.lay_out(op, params->thread);
        const int32_t strips = Strip::count(op->ne[0]);
        Shares shares(params, routing.passes.size() * strips);
        Inputs *inputs = shares.rest_of_work<Inputs>();
        quantise(routing, blocks_of(op), inputs, params->thread, params->threads);
        shares.run([&](int32_t task) {
            const Pass &pass = routing.passes[task / strips];
            const Strip strip = Strip::of(address(op->src[0], 0, pass.expert), op->src[0]->nb[1],
                                          op->ne[0], task % strips, in_bands<Format>(pass.rows));
            multiply(strip, inputs + pass.first * blocks_of(op), pass.rows,
                     &routing.outputs[pass.first]);
        });
        return true;
    }

    static void quantise(const Routing &routing, int64_t blocks, Inputs *inputs, int thread,
                         int threads) {
        // Threads share out the rows or, where those are few, the blocks of every row.
        const int64_t rows = routing.routes.size();
        const auto share = [&](int64_t count, bool is_shared) {
            return is_shared ? std::pair(count * thread / threads, count * (thread + 1) / threads)
                             : std::pair(int64_t(0), count);
        };
        const auto [first_row, end_row] = share(rows, rows >= 4 * threads);
        const auto [first_block, end_block] = share(blocks, rows < 4 * threads);
        const auto place = [&](const Routing::Route &route, int64_t block) {
            const Pass &pass = routing.passes[route.pass];
            return inputs + pass.first * blocks + block * pass.rows + route.position;
        };
        for (int64_t row = first_row; row < end_row; row++) {
            const Routing::Route *route = &routing.routes[row];
            const bool is_repeated = row > first_row && route->input == route[-1].input;
            for (int64_t block = first_block; block < end_block; block++) {
                if (is_repeated) {
                    *place(*route, block) = *place(route[-1], block);
                } else {
                    place(*route, block)
                        ->quantise(route->input + block * Format::WEIGHTS * sizeof(float));
                }
            }
        }
    }

    static void multiply(const Strip &strip, const Inputs *inputs, size_t rows,
                         char *const *outputs) {
        constexpr std::array FOR_FEW = {multiply_few<Format, 1>, multiply_few<Format, 2>,
                                        multiply_few<Format, 3>};
        if (rows > FOR_FEW.size()) {
            multiply_many<Format, ROWS_IN_PASS>(strip, inputs, rows, outputs);
        } else {
            FOR_FEW[rows - 1](strip, inputs, outputs);
        }
    }
};

template <class Format> Kernel *product() {
    static Product<Format> kernel;
    return &kernel;
}

} // namespace

Kernel *product_kernel_of(ggml_type weights) {
    switch (weights) {
    case GGML_TYPE_Q4_0:
        return product<Q4_0>();
    case GGML_TYPE_Q4_1:
        return product<Q4_1>();
    case GGML_TYPE_Q5_0:
        return product<Q5_0>();
    case GGML_TYPE_Q8_0:
        return product<Q8_0>();
    case GGML_TYPE_Q3_K:
        return product<Q3_K>();
    case GGML_TYPE_Q4_K:
        return product<Q4_K>();
    case GGML_TYPE_Q5_K:
        return product<Q5_K>();
    case GGML_TYPE_Q6_K:
        return product<Q6_K>();
    case GGML_TYPE_IQ4_NL:
        return product<IQ4_NL>();
    case GGML_TYPE_IQ4_XS:
        return product<IQ4_XS>();
    case GGML_TYPE_MXFP4:
        return product<MXFP4>();
    default:
        return nullptr;
    }
}

Kernel *product_kernel(const ggml_tensor *op) {
    const ggml_tensor *weights = op->src[0], *inputs = op->src[1];
    const int dimensions = op->op == GGML_OP_MUL_MAT_ID ? 3 : 2;
    if (ggml_n_dims(weights) > dimensions || !ggml_is_contiguous(weights) ||
        weights->ne[1] < COLUMNS || inputs->type != GGML_TYPE_F32 ||
        inputs->nb[0] != sizeof(float) || inputs->ne[3] != 1 || op->type != GGML_TYPE_F32 ||
        !ggml_is_contiguous(op)) {
        return nullptr;
    }
    return weights->type == GGML_TYPE_F16 ? half_product_kernel(op)
                                          : product_kernel_of(weights->type);
}

} // namespace tiller
