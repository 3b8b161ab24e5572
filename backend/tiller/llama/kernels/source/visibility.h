// The attention mask as bits: which columns each batch row attends to.
#pragma once

#include "kernels.h"
#include "portable.h"

#include <algorithm>

namespace tiller {

// Minus infinity in f16.
constexpr uint16_t HIDDEN = 0xFC00;

// A set of the columns in one span of the mask, one bit for each.
using ColumnSet = uint64_t;
constexpr int SPAN = 64;

// Rows are numbered across the op's slices (ne[3]).
inline const uint16_t *mask_of(const ggml_tensor *op, int64_t row) {
    const ggml_tensor *mask = op->src[3];
    const int64_t per_slice = op->src[0]->ne[1];
    return reinterpret_cast<const uint16_t *>(
        address(mask, row % per_slice, 0, row / per_slice % mask->ne[3]));
}

// A slice may list the KV cells that its columns stand for. Unused entries hold -1.
inline const int32_t *cell_list_of(const ggml_tensor *op, int64_t slice) {
    return op->src[5] ? reinterpret_cast<const int32_t *>(address(op->src[5], slice)) : nullptr;
}

inline int64_t columns_of(const ggml_tensor *op) {
    return op->src[5] ? op->src[5]->ne[0] : op->src[1]->ne[1];
}

// Whether the attention mask holds only 0 and minus infinity, and no other bias.
inline bool only_hides(const ggml_tensor *op) {
    const int64_t rows = op->src[0]->ne[1] * op->src[0]->ne[3], columns = columns_of(op);
    uint16_t weighs = 0;
    for (int64_t row = 0; row < rows; row++) {
        const uint16_t *entries = mask_of(op, row);
        for (int64_t column = 0; column < columns; column++) {
            weighs |= entries[column] == HIDDEN ? 0 : entries[column];
        }
    }
    return !weighs;
}

class Visibility {
  public:
    const int64_t rows, spans;

    Visibility(const ggml_tensor *op, void *work)
        : rows(op->src[0]->ne[1] * op->src[0]->ne[3]), spans((columns_of(op) + SPAN - 1) / SPAN),
          op(op), sets(static_cast<ColumnSet *>(work)) {}

    size_t bytes() const { return rows * (spans + 1) * sizeof(ColumnSet); }

    // What each row sees of a span.
    const ColumnSet *in(int64_t span) const { return sets + span * rows; }

    void read_mask(int thread, int threads) const {
        const int64_t columns = columns_of(op);
        for (int64_t row = rows * thread / threads; row < rows * (thread + 1) / threads; row++) {
            const uint16_t *entries = mask_of(op, row);
            uint64_t bias = 0;
            for (int64_t span = 0; span < columns / SPAN; span++) {
                sets[span * rows + row] = packed(entries + span * SPAN, bias);
            }
            if (columns % SPAN) {
                uint16_t last[SPAN];
                std::fill_n(last, SPAN, HIDDEN);
                std::copy_n(entries + (spans - 1) * SPAN, columns % SPAN, last);
                sets[(spans - 1) * rows + row] = packed(last, bias);
            }
            sets[spans * rows + row] = bias;
        }
    }

    // Whether the mask holds anything but 0 and minus infinity.
    bool is_biased() const {
        return std::any_of(in(spans), in(spans + 1), [](uint64_t bias) { return bias; });
    }

    // How many rows of a slice attend to a column on average, among the columns in use.
    double readers_per_column() const {
        const int64_t per_slice = op->src[0]->ne[1];
        int64_t readings = 0, used = 0;
        for (const ColumnSet *slice = sets; slice < in(spans); slice += per_slice) {
            ColumnSet any = 0;
            for (int64_t row = 0; row < per_slice; row++) {
                any |= slice[row];
                readings += __builtin_popcountll(slice[row]);
            }
            used += __builtin_popcountll(any);
        }
        return double(readings) / std::max<int64_t>(used, 1);
    }

  private:
    const ggml_tensor *op;
    // After the last span comes a word for each row, which is non-zero if the row has a bias.
    ColumnSet *sets;

    static INLINE ColumnSet packed(const uint16_t *entries, uint64_t &bias) {
        // The product moves the signs of four entries to its top four bits.
        constexpr uint64_t ONES = 0x0001000100010001, GATHER = 0x1000200040008000;
        ColumnSet hidden = 0;
        UNROLLED for (int first = 0; first < SPAN; first += 4) {
            const uint64_t four = load<uint64_t>(entries + first), signs = four >> 15 & ONES;
            bias |= four ^ signs * HIDDEN;
            hidden |= signs * GATHER >> 60 << first;
        }
        return ~hidden;
    }
};

} // namespace tiller
