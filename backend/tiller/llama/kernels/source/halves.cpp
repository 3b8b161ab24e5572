// Matrix multiplication with F16 weights, as most embedding models and projectors have. The inputs
// stay floats, where ggml rounds them to F16 and widens them again for every row of weights.
#include "kernels.h"
#include "routing.h"
#include "shares.h"
#include "simd.h"

namespace tiller {
namespace {

// A tile has one row of weights from each band of the matrix, so memory is read in that many
// streams. A task's tiles stay in the second-level cache while the inputs pass by.
constexpr int BANDS = 4, TILES_IN_TASK = 8;
constexpr int ROWS_IN_REGISTERS = REGISTERS == 16 ? 3 : 6;

class Tiles {
  public:
    static int32_t tasks_for(const ggml_tensor *weights) {
        return (band_of(weights) + TILES_IN_TASK - 1) / TILES_IN_TASK;
    }

    Tiles(const ggml_tensor *weights, int32_t expert, int32_t task)
        : matrix(address(weights, 0, expert)), width(weights->ne[0]), columns(weights->ne[1]),
          band(band_of(weights)), first(task * TILES_IN_TASK),
          end(std::min(band, first + TILES_IN_TASK)) {}

    template <int ROWS = ROWS_IN_REGISTERS>
    void multiply(const char *const *inputs, char *const *outputs, int64_t rows) const {
        for (; rows >= ROWS; rows -= ROWS, inputs += ROWS, outputs += ROWS) {
            for (int64_t tile = first; tile < end; tile++) {
                multiply_in_registers<ROWS>(tile, inputs, outputs);
            }
        }
        if constexpr (ROWS > 1) {
            multiply<ROWS - 1>(inputs, outputs, rows);
        }
    }

  private:
    const char *matrix;
    int64_t width, columns, band, first, end;

    static int64_t band_of(const ggml_tensor *weights) {
        return (weights->ne[1] + BANDS - 1) / BANDS;
    }

    template <int ROWS>
    INLINE void multiply_in_registers(int64_t tile, const char *const *inputs,
                                      char *const *outputs) const {
        const char *weights[BANDS];
        UNROLLED for (int b = 0; b < BANDS; b++) {
            // A last band that is short repeats its last row.
            weights[b] = matrix + std::min(tile + b * band, columns - 1) * width * 2;
        }
        Floats sums[ROWS][BANDS] = {};
        for (int64_t i = 0; i < width; i += LANES) {
            Floats values[ROWS];
            UNROLLED for (int r = 0; r < ROWS; r++) { values[r] = load<Floats>(inputs[r] + i * 4); }
            UNROLLED for (int b = 0; b < BANDS; b++) {
                const Floats widened = load_halves(weights[b] + i * 2);
                UNROLLED for (int r = 0; r < ROWS; r++) {
                    sums[r][b] = multiply_add(widened, values[r], sums[r][b]);
                }
            }
        }
        UNROLLED for (int r = 0; r < ROWS; r++) {
            Floats fours[LANES / 4];
            std::fill_n(fours, LANES / 4, interleaved(sums[r]));
            const Floats totals = sums_of(fours);
            UNROLLED for (int b = 0; b < BANDS; b++) {
                if (tile + b * band < columns) {
                    reinterpret_cast<float *>(outputs[r])[tile + b * band] = totals[b];
                }
            }
        }
    }
};

class HalfProduct : public Kernel {
    bool work_size(int threads, const ggml_tensor *, size_t &size) override {
        size = Shares::work_size(threads);
        return true;
    }

    bool compute_forward(ggml_compute_params *params, ggml_tensor *op) override {
        thread_local Routing routing;
        routing.lay_out(op, params->thread);
        const int32_t tasks = Tiles::tasks_for(op->src[0]);
        Shares shares(params, routing.passes.size() * tasks);
        shares.run([&](int32_t task) {
            const Pass &pass = routing.passes[task / tasks];
            Tiles(op->src[0], pass.expert, task % tasks)
                .multiply(&routing.inputs[pass.first], &routing.outputs[pass.first], pass.rows);
        });
        return true;
    }
};

} // namespace

Kernel *half_product_kernel(const ggml_tensor *op) {
    static HalfProduct kernel;
    // On Arm, ggml multiplies in F16, which is twice as fast.
    return LANES >= 8 && op->src[0]->ne[0] % LANES == 0 ? &kernel : nullptr;
}

} // namespace tiller
