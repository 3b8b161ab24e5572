// Attention that reads each key and value once, for all the heads and rows that share it.
// With few queries for each cell, the threads divide the cells among themselves, and then merge
// their running softmaxes. With many, they divide the queries: see prefill.h.
#include "prefill.h"
#include "softmax.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace tiller {
namespace {

constexpr int64_t WIDEST_HEAD = 1024;

class Pass {
  public:
    Pass(const ggml_tensor *op, Floats *work, int64_t first_row)
        : op(op), queries(op->src[0]), keys(op->src[1]), values(op->src[2]), work(work),
          first_row(first_row), rows(rows_from(op, first_row)), heads(queries->ne[2]),
          value_vectors(values->ne[0] / LANES), scale(load<float>(op->op_params)) {}

    static int64_t rows_from(const ggml_tensor *op, int64_t first_row) {
        return std::min(ROWS_IN_SET, op->src[0]->ne[1] * op->src[0]->ne[3] - first_row);
    }

    static size_t work_per_thread(const ggml_tensor *op) {
        return rows_from(op, 0) * op->src[0]->ne[2] * (sizeof(Softmax) + op->nb[1]);
    }

    void attend(int thread, int threads) const {
        thread_local Tiling tiling;
        tiling.lay_out(op, first_row, rows);
        for (int64_t query = 0; query < rows * heads; query++) {
            Softmax &softmax = softmax_of(thread, query);
            softmax = {-INFINITY, Floats{}};
            std::fill_n(softmax.values(), value_vectors, Floats{});
        }
        const std::vector<Tile> &tiles = tiling.tiles;
        for (size_t i = tiles.size() * thread / threads; i < tiles.size() * (thread + 1) / threads;
             i++) {
            attend_to(tiles[i], tiles[std::min(i + 1, tiles.size() - 1)], thread);
        }
    }

    void merge(int thread, int threads) const {
        const ggml_tensor *sinks = op->src[4];
        for (int64_t query = rows * heads * thread / threads;
             query < rows * heads * (thread + 1) / threads; query++) {
            const float sink = sinks ? static_cast<float *>(sinks->data)[query % heads] : -INFINITY;
            float peak = sink;
            for (int other = 0; other < threads; other++) {
                peak = std::max(peak, softmax_of(other, query).peak);
            }
            float total = share(sink, peak);
            Floats sums[WIDEST_HEAD / LANES];
            std::fill_n(sums, value_vectors, Floats{});
            for (int other = 0; other < threads; other++) {
                Softmax &softmax = softmax_of(other, query);
                const float factor = share(softmax.peak, peak);
                total += factor * sum_of(softmax.totals);
                for (int64_t i = 0; i < value_vectors; i++) {
                    sums[i] += factor * softmax.values()[i];
                }
            }
            for (int64_t i = 0; i < value_vectors; i++) {
                sums[i] *= total == 0 ? 0 : 1 / total;
            }
            std::memcpy(address(op, first_row * heads + query), sums, op->nb[1]);
        }
    }

  private:
    const ggml_tensor *op, *queries, *keys, *values;
    Floats *work;
    int64_t first_row, rows, heads, value_vectors;
    float scale;

    Softmax &after(void *first, int64_t count) const {
        const int64_t size = sizeof(Softmax) / sizeof(Floats) + value_vectors;
        return *reinterpret_cast<Softmax *>(static_cast<Floats *>(first) + count * size);
    }

    Softmax &softmax_of(int thread, int64_t query) const {
        return after(work, thread * rows * heads + query);
    }

    void attend_to(const Tile &tile, const Tile &next, int thread) const {
        // The query of each row's first head.
        Query firsts[ROWS_IN_SET];
        Floats masks[ROWS_IN_SET];
        int readers = 0;
        for (RowSet left = tile.rows; left; left &= left - 1, readers++) {
            const int row = __builtin_ctzll(left);
            const uint32_t number = uint32_t(first_row + row), per_slice = uint32_t(queries->ne[1]);
            masks[readers] = tile.mask_for(row);
            firsts[readers] = {address(queries, number % per_slice, 0, number / per_slice),
                               masks + readers, &softmax_of(thread, row * heads)};
        }
        const int64_t sharing = heads / keys->ne[2];
        Cells tile_keys(keys, tile, next), tile_values(values, tile, next);
        for (int64_t shared = 0; shared < keys->ne[2]; shared++) {
            tile_keys.turn_to(shared);
            tile_values.turn_to(shared);
            Query group[QUERIES_AT_ONCE];
            int count = 0;
            for (const Query *first = firsts; first < firsts + readers; first++) {
                for (int64_t head = shared * sharing; head < (shared + 1) * sharing; head++) {
                    group[count++] = {first->vector + head * queries->nb[2], first->mask,
                                      &after(first->softmax, head)};
                    if (count == QUERIES_AT_ONCE) {
                        add_tile(group, std::exchange(count, 0), tile_keys, tile_values, scale);
                    }
                }
            }
            if (count) {
                add_tile(group, count, tile_keys, tile_values, scale);
            }
        }
    }
};

struct alignas(CACHE_LINE) Line {};

class Attention : public Kernel {
    // Returning false makes ggml add work space for its own kernel, the fallback for biased masks.
    bool work_size(int threads, const ggml_tensor *op, size_t &size) override {
        size = threads * Pass::work_per_thread(op);
        if (const Prefill prefill(op, threads); may_prefill(op, prefill, threads)) {
            size = std::max(size, work_for(op, prefill, threads));
        }
        size += alignof(Line);
        return false;
    }

    bool compute_forward(ggml_compute_params *params, ggml_tensor *op) override {
        const Prefill prefill(op, params->threads);
        // OpenMP may start fewer threads than the work space was planned for, with larger tasks.
        if (!may_prefill(op, prefill, params->threads) ||
            work_for(op, prefill, params->threads) + alignof(Line) > params->work_size) {
            return only_hides(op) && attend_by_cells(params, op);
        }
        Floats *work = reinterpret_cast<Floats *>(work_of<Line>(params));
        const Visibility visibility(op, work + params->threads * prefill.vectors_per_thread());
        visibility.read_mask(params->thread, params->threads);
        if (params->thread == 0) {
            ggml_threadpool_chunk_set(params->pool, params->threads);
        }
        ggml_barrier(params->pool);
        const bool is_biased = visibility.is_biased();
        if (is_biased || !is_crowded(op, visibility.readers_per_column())) {
            // The other kernels overwrite the work space, which a slower thread may still read.
            ggml_barrier(params->pool);
            return !is_biased && attend_by_cells(params, op);
        }
        work += params->thread * prefill.vectors_per_thread();
        for (int64_t task = params->thread; task < prefill.tasks();
             task = ggml_threadpool_chunk_add(params->pool, 1)) {
            prefill.attend(task, visibility, work);
        }
        return true;
    }

    // Whether so many queries read each cell that giving each a lane is faster.
    static bool is_crowded(const ggml_tensor *op, double rows_per_cell) {
        return rows_per_cell * op->src[0]->ne[2] / op->src[1]->ne[2] > 1.5 * LANES;
    }

    static bool may_prefill(const ggml_tensor *op, const Prefill &prefill, int threads) {
        return is_crowded(op, op->src[0]->ne[1]) && prefill.tasks() >= threads;
    }

    static size_t work_for(const ggml_tensor *op, const Prefill &prefill, int threads) {
        return threads * prefill.vectors_per_thread() * sizeof(Floats) +
               Visibility(op, nullptr).bytes();
    }

    static bool attend_by_cells(ggml_compute_params *params, const ggml_tensor *op) {
        for (int64_t row = 0; Pass::rows_from(op, row) > 0; row += ROWS_IN_SET) {
            if (row) {
                ggml_barrier(params->pool);
            }
            const Pass pass(op, work_of<Floats>(params), row);
            pass.attend(params->thread, params->threads);
            ggml_barrier(params->pool);
            pass.merge(params->thread, params->threads);
        }
        return true;
    }
};

bool is_plain_cache(const ggml_tensor *cache) {
    return has_format(cache) && cache->ne[0] % std::max(LANES, 8) == 0 &&
           cache->ne[0] <= WIDEST_HEAD && cache->ne[3] == 1;
}

} // namespace

Kernel *attention_kernel(const ggml_tensor *op) {
    static Attention kernel;
    const ggml_tensor *queries = op->src[0], *keys = op->src[1], *values = op->src[2];
    const ggml_tensor *mask = op->src[3];
    const bool has_alibi = load<float>(op->op_params + 1) != 0;
    const bool has_soft_cap = load<float>(op->op_params + 2) != 0;
    const bool fits = queries->type == GGML_TYPE_F32 && is_plain_cache(keys) &&
                      is_plain_cache(values) && keys->ne[2] == values->ne[2] && mask &&
                      mask->ne[2] == 1 && op->type == GGML_TYPE_F32 && !has_alibi && !has_soft_cap;
    return fits ? &kernel : nullptr;
}

} // namespace tiller
