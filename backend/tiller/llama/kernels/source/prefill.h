// Attention for many queries that share their KV cells, as those of a prompt do.
// Each lane holds one query. So both products multiply vectors by single numbers of the cache,
// which is unpacked once for hundreds of queries, and the softmax needs no sum across lanes.
#pragma once

#include "cache_formats.h"
#include "visibility.h"

#include <cfloat>
#include <cmath>
#include <functional>
#include <numeric>

namespace tiller {

// The accumulators of the inner loops: vectors of queries, by cells or dimensions of a value.
constexpr int BUNDLES_AT_ONCE = 3, NUMBERS_AT_ONCE = REGISTERS / 4;

INLINE void prefetch_lines(const char *from, size_t bytes) {
    for (const char *line = from - uintptr_t(from) % CACHE_LINE; line < from + bytes;
         line += CACHE_LINE) {
        prefetch<SECOND_LEVEL>(line, 1);
        // GCC drops the calls of a function that does nothing but prefetch.
        asm volatile("");
    }
}

// LANES queries of one KV head, and their online softmax. Scores are logarithms to base 2.
struct Bundle {
    Floats peak, total;
    Floats *query, *sums; // one vector for each dimension
    int32_t rows[LANES];
    ColumnSet seen_by_any, seen_by_all; // of the current span

    // Hides a column from the queries whose rows do not attend to it.
    void hide(const ColumnSet *seen, const uint8_t *columns, int count, Floats *scores,
              int stride) const {
        Ints halves[2];
        for (int lane = 0; lane < LANES; lane++) {
            halves[0][lane] = int32_t(seen[rows[lane]]);
            halves[1][lane] = int32_t(seen[rows[lane]] >> 32);
        }
        for (int i = 0; i < count; i++, scores += stride) {
            const Ints sees = halves[columns[i] / 32] & int32_t(1u << columns[i] % 32);
            *scores = sees == 0 ? all(-INFINITY) : *scores;
        }
    }
};

// The keys or the values of one head in a span, as floats.
struct Unpacked {
    float *numbers;
    int64_t width;

    // The padding spreads a dimension of all the cells over the sets of the first-level cache.
    int64_t stride() const { return width + CACHE_LINE / sizeof(float); }
    float *of(int column) const { return numbers + column * stride(); }

    template <class Format> INLINE void fill(int column, const char *head) const {
        Floats *to = reinterpret_cast<Floats *>(of(column));
        for (int64_t i = 0; i < width / LANES; i += Format::VECTORS, head += Format::BYTES) {
            Format::unpack(head, to + i);
        }
    }
};

// Adds the cells of one span to COUNT bundles.
template <int COUNT> class SpanStep {
  public:
    SpanStep(Bundle *const *bundles, const ColumnSet *seen, Unpacked keys, Unpacked values)
        : bundles(bundles), seen(seen), keys(keys), values(values) {}

    void run() {
        ColumnSet any = 0;
        for (int b = 0; b < COUNT; b++) {
            any |= bundles[b]->seen_by_any;
        }
        for (ColumnSet left = any; left; left &= left - 1) {
            columns[count++] = uint8_t(__builtin_ctzll(left));
        }
        std::fill_n(columns + count, NUMBERS, columns[0]);
        for (int first = 0; first < count; first += NUMBERS) {
            score(first);
        }
        for (int b = 0; b < COUNT; b++) {
            if (bundles[b]->seen_by_all != any) {
                bundles[b]->hide(seen, columns, count, &weights[0][b], COUNT);
            }
        }
        weigh();
        for (int i = 0; i < count; i++) {
            value_starts[i] = values.of(columns[i]);
        }
        for (int64_t first = 0; first < values.width; first += NUMBERS) {
            add_values(first);
        }
    }

  private:
    // One bundle needs eight accumulators to hide the latency of its additions.
    static constexpr int NUMBERS = COUNT == 1 ? 8 : NUMBERS_AT_ONCE;

    Floats weights[SPAN][COUNT], kept[COUNT];
    Bundle *const *bundles;
    const ColumnSet *seen;
    const Unpacked keys, values;
    const float *value_starts[SPAN];
    uint8_t columns[SPAN + NUMBERS];
    int count = 0;

    INLINE void score(int first) {
        const float *key[NUMBERS];
        UNROLLED for (int i = 0; i < NUMBERS; i++) { key[i] = keys.of(columns[first + i]); }
        const Floats *query[COUNT];
        UNROLLED for (int b = 0; b < COUNT; b++) { query[b] = bundles[b]->query; }
        Floats sums[NUMBERS][COUNT] = {};
        _Pragma("GCC unroll 2") for (int64_t d = 0; d < keys.width; d++) {
            UNROLLED for (int i = 0; i < NUMBERS; i++) {
                UNROLLED for (int b = 0; b < COUNT; b++) { sums[i][b] += query[b][d] * key[i][d]; }
            }
        }
        UNROLLED for (int i = 0; i < NUMBERS; i++) {
            UNROLLED for (int b = 0; b < COUNT; b++) { weights[first + i][b] = sums[i][b]; }
        }
    }

    INLINE void weigh() {
        Floats peak[COUNT], total[COUNT] = {};
        UNROLLED for (int b = 0; b < COUNT; b++) { peak[b] = bundles[b]->peak; }
        for (int i = 0; i < count; i++) {
            UNROLLED for (int b = 0; b < COUNT; b++) { peak[b] = larger(peak[b], weights[i][b]); }
        }
        for (int i = 0; i < count; i++) {
            UNROLLED for (int b = 0; b < COUNT; b++) {
                total[b] += weights[i][b] = power_of_two(weights[i][b] - peak[b]);
            }
        }
        UNROLLED for (int b = 0; b < COUNT; b++) {
            kept[b] = power_of_two(bundles[b]->peak - peak[b]);
            bundles[b]->peak = peak[b];
            bundles[b]->total = bundles[b]->total * kept[b] + total[b];
        }
    }

    INLINE void add_values(int64_t first) {
        Floats sums[NUMBERS][COUNT] = {};
        _Pragma("GCC unroll 2") for (int cell = 0; cell < count; cell++) {
            const float *value = value_starts[cell] + first;
            UNROLLED for (int i = 0; i < NUMBERS; i++) {
                UNROLLED for (int b = 0; b < COUNT; b++) {
                    sums[i][b] += weights[cell][b] * value[i];
                }
            }
        }
        UNROLLED for (int b = 0; b < COUNT; b++) {
            Floats *totals = bundles[b]->sums + first;
            const Floats factor = kept[b];
            UNROLLED for (int i = 0; i < NUMBERS; i++) {
                totals[i] = totals[i] * factor + sums[i][b];
            }
        }
    }
};

// Each task takes a run of the queries of one KV head in one slice, through all their cells.
// Queries are numbered by row, and within a row by head.
class Prefill {
  public:
    Prefill(const ggml_tensor *op, int threads)
        : op(op), queries(op->src[0]), keys(op->src[1]), values(op->src[2]),
          sharing(queries->ne[2] / keys->ne[2]), query_count(queries->ne[1] * sharing),
          steps((query_count + STEP - 1) / STEP), heads(keys->ne[2] * queries->ne[3]) {
        const int64_t step_bytes = STEP * (keys->ne[0] + values->ne[0]) * sizeof(float);
        const int64_t most = std::clamp<int64_t>(TASK_BYTES / step_bytes, 1, MOST_STEPS);
        const int64_t for_balance = threads > 1 ? (4 * threads + heads - 1) / heads : 1;
        runs = std::min(steps, std::max((steps + most - 1) / most, for_balance));
    }

    int64_t tasks() const { return heads * runs; }

    size_t vectors_per_thread() const {
        const int64_t widths = keys->ne[0] + values->ne[0];
        const int64_t strides =
            Unpacked{nullptr, keys->ne[0]}.stride() + Unpacked{nullptr, values->ne[0]}.stride();
        return SPAN * strides / LANES + (steps + runs - 1) / runs * BUNDLES_AT_ONCE * widths;
    }

    void attend(int64_t task, const Visibility &visibility, Floats *work) const {
        // The last rows of a prompt see the most cells, so they go first.
        const int64_t run = runs - 1 - task / heads, head = task % heads % keys->ne[2];
        const int64_t slice = task % heads / keys->ne[2], first = steps * run / runs * STEP;
        const int64_t end = std::min(query_count, steps * (run + 1) / runs * STEP);
        const int count = int((end - first + LANES - 1) / LANES);

        const Unpacked span_keys{reinterpret_cast<float *>(work), keys->ne[0]};
        const Unpacked span_values{span_keys.of(SPAN), values->ne[0]};
        Floats *free = reinterpret_cast<Floats *>(span_values.of(SPAN));

        Bundle bundles[MOST_STEPS * BUNDLES_AT_ONCE];
        for (int b = 0; b < count; b++) {
            bundles[b].query = free;
            bundles[b].sums = free + keys->ne[0];
            free = bundles[b].sums + values->ne[0];
            begin(bundles[b], slice, head, first + b * LANES, span_keys);
        }
        for (int64_t span = 0; span < visibility.spans; span++) {
            const ColumnSet *seen = visibility.in(span) + slice * queries->ne[1];
            Bundle *readers[MOST_STEPS * BUNDLES_AT_ONCE];
            int reading = 0;
            ColumnSet wanted = 0;
            for (Bundle *bundle = bundles; bundle < bundles + count; bundle++) {
                ColumnSet any = 0, every = ~any;
                UNROLLED for (int32_t row : bundle->rows) { any |= seen[row], every &= seen[row]; }
                wanted |= bundle->seen_by_any = any;
                bundle->seen_by_all = every;
                readers[reading] = bundle;
                reading += any != 0;
            }
            unpack(keys, slice, head, span, wanted, span_keys);
            unpack(values, slice, head, span, wanted, span_values);
            if (span + 1 < visibility.spans) {
                const ColumnSet *next = visibility.in(span + 1) + slice * queries->ne[1];
                look_ahead(slice, head, span + 1,
                           std::accumulate(next + first / sharing, next + (end - 1) / sharing + 1,
                                           ColumnSet(0), std::bit_or()));
            }
            for (int b = 0; b < reading; b += BUNDLES_AT_ONCE) {
                add_span(readers + b, reading - b, seen, span_keys, span_values);
            }
        }

        for (int b = 0; b < count; b++) {
            finish(bundles[b], slice, head, first + b * LANES);
        }
    }

  private:
    static constexpr int64_t STEP = BUNDLES_AT_ONCE * LANES, MOST_STEPS = 528 / STEP;
    // A task's queries and sums stay in the second-level cache.
    static constexpr int64_t TASK_BYTES = 300 << 10;
    static constexpr float LOG2_E = 1.44269504f;

    const ggml_tensor *op, *queries, *keys, *values;
    const int64_t sharing, query_count, steps, heads;
    int64_t runs;

    void begin(Bundle &bundle, int64_t slice, int64_t kv_head, int64_t first,
               Unpacked spare) const {
        const ggml_tensor *sinks = op->src[4];
        const float scale = load<float>(op->op_params) * LOG2_E;
        const char *starts[LANES];
        for (int lane = 0; lane < LANES; lane++) {
            // Lanes past the end repeat the last query.
            const int64_t number = std::min(first + lane, query_count - 1);
            const int64_t row = number / sharing, head = kv_head * sharing + number % sharing;
            bundle.rows[lane] = int32_t(row);
            bundle.peak[lane] = sinks ? static_cast<float *>(sinks->data)[head] * LOG2_E : -FLT_MAX;
            starts[lane] = address(queries, row, head, slice);
        }
        for (int64_t d = 0; d < spare.width; d += LANES) {
            UNROLLED for (int lane = 0; lane < LANES; lane++) {
                *reinterpret_cast<Floats *>(spare.of(lane) + d) =
                    load<Floats>(starts[lane] + d * sizeof(float)) * scale;
            }
        }
        for (int64_t d = 0; d < spare.width; d += 4) {
            Ints four[4];
            load_transposed(reinterpret_cast<char *>(spare.numbers + d),
                            spare.stride() * sizeof(float), four);
            UNROLLED for (int i = 0; i < 4; i++) { bundle.query[d + i] = Floats(four[i]); }
        }
        bundle.total = all(sinks ? 1.0f : 0.0f);
        std::fill_n(bundle.sums, values->ne[0], Floats{});
    }

    void finish(const Bundle &bundle, int64_t slice, int64_t kv_head, int64_t first) const {
        const Floats factors = bundle.total == 0 ? Floats{} : 1 / bundle.total;
        const int lanes = int(std::min<int64_t>(LANES, query_count - first));
        for (int lane = 0; lane < lanes; lane += 4) {
            char *results[4] = {};
            for (int i = 0; i < 4 && lane + i < lanes; i++) {
                const int64_t head = kv_head * sharing + (first + lane + i) % sharing;
                results[i] = address(op, head, bundle.rows[lane + i], slice);
            }
            for (int64_t d = 0; d < values->ne[0]; d += LANES) {
                Ints four[4];
                load_transposed(reinterpret_cast<char *>(bundle.sums + d) + lane * sizeof(float),
                                sizeof(Floats), four);
                for (int i = 0; i < 4 && lane + i < lanes; i++) {
                    const Floats result = Floats(four[i]) * factors[lane + i];
                    std::memcpy(results[i] + d * sizeof(float), &result, sizeof result);
                }
            }
        }
    }

    template <class Use>
    void for_cells(int64_t slice, int64_t span, ColumnSet columns, Use use) const {
        const int32_t *list = cell_list_of(op, slice);
        for (; columns; columns &= columns - 1) {
            const int column = __builtin_ctzll(columns);
            use(column, list ? list[span * SPAN + column] : span * SPAN + column);
        }
    }

    // Each cell may be on a page of its own, so the hardware does not follow them. Prefetches in
    // one burst overlap their TLB misses, and cost a third of what they do spread over the work.
    void look_ahead(int64_t slice, int64_t head, int64_t span, ColumnSet wanted) const {
        for (const ggml_tensor *cache : {keys, values}) {
            const size_t bytes = ggml_row_size(cache->type, cache->ne[0]);
            for_cells(slice, span, wanted, [&](int, int64_t cell) {
                prefetch_lines(address(cache, cell, head), bytes);
            });
        }
    }

    void unpack(const ggml_tensor *cache, int64_t slice, int64_t head, int64_t span,
                ColumnSet wanted, Unpacked into) const {
        with_format(cache, [&](auto format) {
            for_cells(slice, span, wanted, [&](int column, int64_t cell) {
                into.fill<decltype(format)>(column, address(cache, cell, head));
            });
        });
    }

    template <int COUNT = BUNDLES_AT_ONCE>
    static void add_span(Bundle *const *bundles, int count, const ColumnSet *seen, Unpacked keys,
                         Unpacked values) {
        if constexpr (COUNT > 1) {
            if (count < COUNT) {
                return add_span<COUNT - 1>(bundles, count, seen, keys, values);
            }
        }
        SpanStep<COUNT>(bundles, seen, keys, values).run();
    }
};

} // namespace tiller
