// Multiplies panels, which are LANES rows of weights, with input rows. Sums within a block are
// whole numbers, and both ways add floats in one order, so a row's result does not depend on how
// many rows there are. `inputs` has every row's first block, then every row's second, and so on.
#pragma once

#include "inputs.h"
#include "lookahead.h"

#include <algorithm>

#define ROLLED _Pragma("GCC unroll 1")

namespace tiller {

// The panels and rows whose partial sums fit the registers together.
constexpr int PANELS = 2, ROWS_IN_REGISTERS = LANES == 8 ? 4 : 6;

// Where the products of PANELS adjacent panels go.
struct Outputs {
    char *const *rows;
    size_t offset;
    // How many of the first bytes belong to the panels before these.
    size_t overlap;

    INLINE void prefetch(int64_t row) const { __builtin_prefetch(rows[row] + offset, 1); }

    INLINE void store(int64_t row, const Floats (&sums)[PANELS]) const {
        if (overlap) {
            const char *bytes = reinterpret_cast<const char *>(sums);
            std::copy(bytes + overlap, bytes + sizeof sums, rows[row] + offset);
        } else {
            std::memcpy(rows[row] + offset, sums, sizeof sums);
        }
    }
};

template <class Shape> INLINE Ints add_part(Ints total, Ints partial, Ints multiplier) {
    using Dot = typename Shape::Dot;
    return Shape::GROUPS == 1 ? Dot::whole(partial) : total + Dot::scaled(partial, multiplier);
}

template <class Format, int ROWS>
INLINE void multiply_panel(const char *panel, size_t stride,
                           const Inputs<typename Format::Shape> *inputs,
                           Floats (&results)[ROWS][PANELS], int number) {
    using Dot = typename Format::Dot;
    constexpr int WORDS = GROUP / 4 / Format::PARTS;
    Floats sums[ROWS] = {};
    Lookahead<Format> lookahead(panel, stride);
    for (const char *block = panel; block < panel + stride; block += Format::BYTES) {
        Ints totals[ROWS] = {};
        int g = 0;
        const auto use = [&](const Group &group) __attribute__((always_inline)) {
            lookahead.step({block, stride}, g);
            UNROLLED for (int p = 0; p < Format::PARTS; p++) {
                const int part = g * Format::PARTS + p;
                Ints partials[ROWS];
                UNROLLED for (int r = 0; r < ROWS; r++) { partials[r] = inputs[r].start(part); }
                UNROLLED for (int i = 0; i < Format::OPERANDS_IN_PART; i++) {
                    Ints operands[Dot::OPERANDS];
                    Dot::spread(group.words[p * WORDS + i / Dot::OPERANDS], operands);
                    UNROLLED for (int r = 0; r < ROWS; r++) {
                        partials[r] = Dot::add(partials[r], operands[i % Dot::OPERANDS],
                                               inputs[r].operand(part, i));
                    }
                }
                const Ints multiplier =
                    Format::GROUPS > 1 ? Dot::multiplier(group.scales[p]) : Ints{};
                UNROLLED for (int r = 0; r < ROWS; r++) {
                    totals[r] = add_part<Format>(totals[r], partials[r], multiplier);
                }
            }
            if constexpr (Format::HAS_MINIMUM) {
                UNROLLED for (int r = 0; r < ROWS; r++) {
                    sums[r] = multiply_add(group.minimum, all(inputs[r].sums[g]), sums[r]);
                }
            }
            g++;
        };
        const Floats factor = Format::unpack(Block{block, stride}, use);
        UNROLLED for (int r = 0; r < ROWS; r++) {
            sums[r] = multiply_add(to_floats(totals[r]), factor * inputs[r].scale, sums[r]);
        }
        inputs += ROWS;
    }
    UNROLLED for (int r = 0; r < ROWS; r++) { results[r][number] = sums[r]; }
}

// For a few rows, which wait for memory: the weights are multiplied as they are unpacked.
template <class Format, int ROWS>
void multiply_few(const char *panels, size_t stride, const Inputs<typename Format::Shape> *inputs,
                  const Outputs &outputs) {
    Floats sums[ROWS][PANELS];
    ROLLED for (int panel = 0; panel < PANELS; panel++) {
        multiply_panel<Format>(panels + panel * LANES * stride, stride, inputs, sums, panel);
    }
    for (int row = 0; row < ROWS; row++) {
        outputs.store(row, sums[row]);
    }
}

// One block of PANELS panels, unpacked once for many rows. It stays in the first-level cache.
template <class Shape> class UnpackedBlock {
    using Dot = typename Shape::Dot;
    static constexpr int PARTS = Shape::GROUPS * Shape::PARTS;

  public:
    template <class Format> INLINE void unpack(int panel, Block block, PacedLookahead &lookahead) {
        int g = 0;
        const auto use = [&](const Group &group) __attribute__((always_inline)) {
            if (g % 2 == 0) {
                lookahead.step();
            }
            prefetch_next_block<Format>(block, g);
            UNROLLED for (int i = 0; i < GROUP / 4; i++) {
                Dot::spread(group.words[i], operands[panel] + (g * GROUP / 4 + i) * Dot::OPERANDS);
            }
            UNROLLED for (int p = 0; Shape::GROUPS > 1 && p < Shape::PARTS; p++) {
                multipliers[g * Shape::PARTS + p][panel] = Dot::multiplier(group.scales[p]);
            }
            if constexpr (Shape::HAS_MINIMUM) {
                minimums[g][panel] = group.minimum;
            }
            g++;
        };
        factors[panel] = Format::unpack(block, use);
    }

    template <int ROWS = ROWS_IN_REGISTERS>
    __attribute__((noinline)) void multiply(const Inputs<Shape> *inputs, int64_t rows,
                                            Floats (*sums)[PANELS],
                                            PacedLookahead &lookahead) const {
        for (; rows >= ROWS; rows -= ROWS, inputs += ROWS, sums += ROWS) {
            multiply_in_registers<ROWS>(inputs, sums, lookahead);
        }
        if constexpr (ROWS > 1) {
            if (rows) {
                multiply<std::max(ROWS - 2, 1)>(inputs, rows, sums, lookahead);
            }
        }
    }

  private:
    Ints operands[PANELS][PARTS * Shape::OPERANDS_IN_PART], multipliers[PARTS][PANELS];
    Floats minimums[Shape::GROUPS][PANELS], factors[PANELS];

    template <int ROWS>
    INLINE void multiply_in_registers(const Inputs<Shape> *inputs, Floats (*sums)[PANELS],
                                      PacedLookahead &lookahead) const {
        const auto each = [](auto visit) __attribute__((always_inline)) {
            UNROLLED for (int r = 0; r < ROWS; r++) {
                UNROLLED for (int p = 0; p < PANELS; p++) { visit(r, p); }
            }
        };
        Ints totals[ROWS][PANELS] = {};
        ROLLED for (int part = 0; part < PARTS; part++) {
            lookahead.step();
            Ints partials[ROWS][PANELS];
            each([&](int r, int p) { partials[r][p] = inputs[r].start(part); });
            UNROLLED for (int i = 0; i < Shape::OPERANDS_IN_PART; i++) {
                each([&](int r, int p) {
                    const Ints weights = operands[p][part * Shape::OPERANDS_IN_PART + i];
                    partials[r][p] = Dot::add(partials[r][p], weights, inputs[r].operand(part, i));
                    // Adding each to its total at once frees its register.
                    if (i == Shape::OPERANDS_IN_PART - 1) {
                        totals[r][p] =
                            add_part<Shape>(totals[r][p], partials[r][p], multipliers[part][p]);
                    }
                });
            }
        }
        Floats held[ROWS][PANELS];
        each([&](int r, int p) { held[r][p] = sums[r][p]; });
        UNROLLED for (int g = 0; Shape::HAS_MINIMUM && g < Shape::GROUPS; g++) {
            each([&](int r, int p) {
                held[r][p] = multiply_add(minimums[g][p], all(inputs[r].sums[g]), held[r][p]);
            });
        }
        each([&](int r, int p) {
            sums[r][p] =
                multiply_add(to_floats(totals[r][p]), factors[p] * inputs[r].scale, held[r][p]);
        });
    }
};

// For many rows, which wait for arithmetic. Multiplies PANELS adjacent panels.
template <class Format, int MOST_ROWS>
void multiply_many(const char *panels, size_t stride, const Inputs<typename Format::Shape> *inputs,
                   int64_t rows, const Outputs &outputs) {
    Floats sums[MOST_ROWS][PANELS];
    std::memset(sums, 0, rows * sizeof sums[0]);
    UnpackedBlock<typename Format::Shape> unpacked;
    PacedLookahead lookahead(panels, PANELS * LANES * stride);
    for (const char *block = panels;; block += Format::BYTES, inputs += rows) {
        lookahead.allow(PANELS * LANES * Format::BYTES);
        ROLLED for (int panel = 0; panel < PANELS; panel++) {
            unpacked.template unpack<Format>(panel, Block{block + panel * LANES * stride, stride},
                                             lookahead);
        }
        if (block + Format::BYTES == panels + stride) {
            break;
        }
        unpacked.multiply(inputs, rows, sums, lookahead);
    }
    // Each output is in a cache line of its own, which is fetched during the last block.
    for (int64_t first = 0; first < rows; first += ROWS_IN_REGISTERS) {
        const int64_t end = std::min(rows, first + ROWS_IN_REGISTERS);
        for (int64_t row = end; row < std::min(rows, end + ROWS_IN_REGISTERS); row++) {
            outputs.prefetch(row);
        }
        unpacked.multiply(inputs + first, end - first, sums + first, lookahead);
        for (int64_t row = first; row < end; row++) {
            outputs.store(row, sums[row]);
        }
    }
}

} // namespace tiller
