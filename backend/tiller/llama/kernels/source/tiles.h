// Groups KV cells into tiles by the batch rows that attend to them, so that each is read once.
#pragma once

#include "simd.h"
#include "visibility.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace tiller {

// A set of batch rows, one bit for each.
using RowSet = uint64_t;
constexpr int64_t ROWS_IN_SET = 64;

// Up to LANES KV cells that the same rows attend to, apart from causal masking during prefill.
struct Tile {
    RowSet rows = 0;
    int count = 0;
    int32_t cells[LANES];
    RowSet readers[LANES];

    // The attention mask to add to a row's scores, so that it sees only its own cells.
    Floats mask_for(int row) const {
        Floats mask;
        for (int lane = 0; lane < LANES; lane++) {
            mask[lane] = readers[lane] >> row & 1 ? 0 : -INFINITY;
        }
        return mask;
    }
};

class Tiling {
  public:
    std::vector<Tile> tiles;

    // Rows are numbered across the op's slices (ne[3]), each of which may list its own cells.
    void lay_out(const ggml_tensor *op, int64_t first_row, int64_t rows) {
        mark_readers(op, first_row, rows);
        tiles.clear();
        // The cells of concurrent sequences interleave, so one tile stays open for each sequence.
        // It is keyed by the sequence's last row, which attends to all of its cells.
        Tile open[ROWS_IN_SET];
        for (size_t cell = 0; cell < readers.size(); cell++) {
            if (!readers[cell]) {
                continue;
            }
            Tile &tile = open[__builtin_clzll(readers[cell])];
            if (readers[cell] & ~tile.rows || tile.count == LANES) {
                close(tile);
                tile.rows = readers[cell];
            }
            tile.readers[tile.count] = readers[cell];
            tile.cells[tile.count++] = int32_t(cell);
        }
        for (Tile &tile : open) {
            close(tile);
        }
    }

  private:
    std::vector<RowSet> readers;

    void mark_readers(const ggml_tensor *op, int64_t first_row, int64_t rows) {
        const int64_t columns = columns_of(op);
        readers.assign(op->src[5] ? 0 : columns, 0);
        for (int64_t row = 0; row < rows; row++) {
            const uint16_t *entries = mask_of(op, first_row + row);
            if (const int32_t *cells = cell_list_of(op, (first_row + row) / op->src[0]->ne[1])) {
                mark_listed(cells, entries, columns, row);
                continue;
            }
            for (int64_t cell = 0; cell < columns; cell++) {
                readers[cell] |= RowSet(entries[cell] != HIDDEN) << row;
            }
        }
    }

    void mark_listed(const int32_t *cells, const uint16_t *entries, int64_t columns, int64_t row) {
        const size_t end = *std::max_element(cells, cells + columns) + 1;
        readers.resize(std::max(readers.size(), end));
        for (int64_t column = 0; column < columns; column++) {
            if (entries[column] != HIDDEN) {
                readers[cells[column]] |= RowSet(1) << row;
            }
        }
    }

    void close(Tile &tile) {
        if (tile.count) {
            // Unused lanes repeat the first cell, so that they are safe to read.
            std::fill(tile.cells + tile.count, tile.cells + LANES, tile.cells[0]);
            std::fill(tile.readers + tile.count, tile.readers + LANES, 0);
            tiles.push_back(tile);
        }
        tile.count = 0;
    }
};

} // namespace tiller
