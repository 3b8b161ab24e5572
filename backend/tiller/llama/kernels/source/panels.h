// Multiplies panels, which are LANES rows of weights, with input rows. Sums within a block are
// whole numbers, and both ways add floats in one order, so a row's result does not depend on how
// many rows there are. `inputs` has every row's first block, then every row's second, and so on.
#pragma once

#include "inputs.h"
#include "lookahead.h"
#include "strips.h"

#include <algorithm>

#define ROLLED _Pragma("GCC unroll 1")

namespace tiller {

// The rows whose partial sums with a strip fit the registers together.
constexpr int ROWS_IN_REGISTERS = LANES == 8 ? 4 : 6;

template <class Shape> INLINE Ints add_part(Ints total, Ints partial, Ints multiplier) {
    using Dot = typename Shape::Dot;
    return Shape::GROUPS == 1 ? Dot::whole(partial) : total + Dot::scaled(partial, multiplier);
}

template <class Format, int ROWS>
INLINE void multiply_panel(const Strip &strip, const Inputs<typename Format::Shape> *inputs,
                           Floats (&results)[ROWS][PANELS], int number) {
    using Dot = typename Format::Dot;
    constexpr int WORDS = GROUP / 4 / Format::PARTS;
    Floats sums[ROWS] = {};
    const size_t stride = strip.stride();
    const char *panel = strip.weights + strip.offset_of(number);
    Lookahead<Format, ROWS> lookahead(panel, stride);
    for (const char *block = panel; block < panel + strip.row_size; block += Format::BYTES) {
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
void multiply_few(const Strip &strip, const Inputs<typename Format::Shape> *inputs,
                  char *const *outputs) {
    Floats sums[ROWS][PANELS];
    ROLLED for (int panel = 0; panel < PANELS; panel++) {
        multiply_panel<Format>(strip, inputs, sums, panel);
    }
    for (int row = 0; row < ROWS; row++) {
        strip.store(outputs[row], sums[row]);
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

// For many rows, which wait for arithmetic.
template <class Format, int MOST_ROWS>
void multiply_many(const Strip &strip, const Inputs<typename Format::Shape> *inputs, int64_t rows,
                   char *const *outputs) {
    const char *panels = strip.weights;
    const size_t stride = strip.stride();
    Floats sums[MOST_ROWS][PANELS];
    std::memset(sums, 0, rows * sizeof sums[0]);
    UnpackedBlock<typename Format::Shape> unpacked;
    PacedLookahead lookahead(panels, COLUMNS * strip.row_size);
    for (const char *block = panels;; block += Format::BYTES, inputs += rows) {
        lookahead.allow(COLUMNS * Format::BYTES);
        ROLLED for (int panel = 0; panel < PANELS; panel++) {
            unpacked.template unpack<Format>(panel, Block{block + strip.offset_of(panel), stride},
                                             lookahead);
        }
        if (block + Format::BYTES == panels + strip.row_size) {
            break;
        }
        unpacked.multiply(inputs, rows, sums, lookahead);
    }
    // Each output is in a cache line of its own, which is fetched during the last block.
    for (int64_t first = 0; first < rows; first += ROWS_IN_REGISTERS) {
        const int64_t end = std::min(rows, first + ROWS_IN_REGISTERS);
        for (int64_t row = end; row < std::min(rows, end + ROWS_IN_REGISTERS); row++) {
            __builtin_prefetch(outputs[row] + strip.column * sizeof(float), 1);
        }
        unpacked.multiply(inputs + first, end - first, sums + first, lookahead);
        for (int64_t row = first; row < end; row++) {
            strip.store(outputs[row], sums[row]);
        }
    }
}

} // namespace tiller
