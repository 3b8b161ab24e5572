// Cuts a matrix of weights into strips: the COLUMNS rows that are multiplied together, and give
// that many columns of the outputs. A strip is PANELS panels, each with one row in every lane.
#pragma once

#include "simd.h"

#include <algorithm>

namespace tiller {

constexpr int PANELS = 2, COLUMNS = PANELS * LANES;

struct Strip {
    const char *weights;
    size_t row_size;
    int64_t column;
    // The rows from one lane to the next. At 1 the strip is one run of memory. Otherwise each lane
    // has a band of the matrix, and reads on through it from strip to strip.
    int64_t band;
    // How many of the first columns belong to the strip before this one.
    int64_t overlap;

    static int64_t count(int64_t columns) { return (columns + COLUMNS - 1) / COLUMNS; }

    // A last strip that would pass the end of the matrix overlaps the one before it.
    static Strip of(const char *matrix, size_t row_size, int64_t columns, int64_t number,
                    bool in_bands) {
        // An odd number keeps the bands out of each other's sets in the first-level cache.
        const int64_t whole = (columns / COLUMNS - 1) | 1;
        const bool is_banded = in_bands && number < whole;
        const int64_t wanted = number * (is_banded ? PANELS : COLUMNS);
        const int64_t column = std::min(wanted, columns - (is_banded ? 0 : COLUMNS));
        return {matrix + column * row_size, row_size, column, is_banded ? whole * PANELS : 1,
                wanted - column};
    }

    INLINE size_t stride() const { return band * row_size; }
    INLINE size_t offset_of(int panel) const { return panel * (band > 1 ? 1 : LANES) * row_size; }

    INLINE void store(char *row, const Floats (&sums)[PANELS]) const {
        float *to = reinterpret_cast<float *>(row) + column;
        if (band > 1) {
            UNROLLED for (int lane = 0; lane < LANES; lane++) {
                UNROLLED for (int p = 0; p < PANELS; p++) { to[lane * band + p] = sums[p][lane]; }
            }
        } else if (overlap) {
            const char *bytes = reinterpret_cast<const char *>(sums);
            std::copy(bytes + overlap * sizeof(float), bytes + sizeof sums,
                      reinterpret_cast<char *>(to + overlap));
        } else {
            std::memcpy(to, sums, sizeof sums);
        }
    }
};

} // namespace tiller
