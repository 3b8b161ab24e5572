// Multiplies panels, which are LANES rows of weights, with input rows. Sums within a block are
// whole numbers, and both ways add floats in one order, so a row's result does not depend on how
// many rows there are. `inputs` has every row's first block, then every row's second, and so on.
#pragma once

#include "inputs.h"

#include <algorithm>
#include <utility>

namespace tiller {

// Prefetches weights, since the hardware prefetcher does not follow LANES rows at once.
template <class Format> class Lookahead {
  public:
    Lookahead(const char *panels, size_t stride, size_t count)
        : next(panels + count * LANES * stride), stride(stride),
          apart(count * LANES / STREAMS * stride) {}

    // Prefetches one group's share of the next panels into L2, and of the next block into L1.
    INLINE void step(const char *block, size_t group) {
        UNROLLED for (size_t stream = 0; stream < STREAMS; stream++) {
            if (Format::GROUPS == 1 || stream == group % STREAMS) {
                prefetch<SECOND_LEVEL>(next + stream * apart, STEP);
            }
        }
        if (Format::GROUPS == 1 || group % STREAMS == STREAMS - 1) {
            next += STEP;
        }
        if constexpr (Format::GROUPS > 1) {
            UNROLLED for (size_t lane = group; lane < LANES; lane += Format::GROUPS) {
                prefetch<FIRST_LEVEL>(block + lane * stride + Format::BYTES + CACHE_LINE,
                                      Format::BYTES - CACHE_LINE);
            }
        }
    }

  private:
    // Memory bandwidth is higher with several concurrent read streams.
    static constexpr size_t STREAMS = 4;
    static constexpr size_t STEP =
        LANES * Format::BYTES / (Format::GROUPS > 1 ? Format::GROUPS : STREAMS);

    const char *next;
    size_t stride, apart;
};

template <class Shape> INLINE Ints add_part(Ints total, Ints partial, Ints multiplier) {
    using Dot = typename Shape::Dot;
    return Shape::GROUPS == 1 ? Dot::whole(partial) : total + Dot::scaled(partial, multiplier);
}

// For a few rows, which wait for memory: the weights are multiplied as they are unpacked.
template <class Format, int ROWS>
void multiply_few(const char *panel, size_t stride, const Inputs<typename Format::Shape> *inputs,
                  Floats *results) {
    using Dot = typename Format::Dot;
    constexpr int WORDS = GROUP / 4 / Format::PARTS;
    Floats sums[ROWS] = {};
    Lookahead<Format> lookahead(panel, stride, 1);
    for (const char *block = panel; block < panel + stride; block += Format::BYTES) {
        Ints totals[ROWS] = {};
        int g = 0;
        const auto use = [&](const Group &group) __attribute__((always_inline)) {
            lookahead.step(block, g);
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
    std::copy_n(sums, ROWS, results);
}

// The panels and rows whose partial sums fit the registers together.
constexpr int PANELS = 2, ROWS_IN_REGISTERS = LANES == 8 ? 4 : 6;

// One block of PANELS panels, unpacked once for many rows. It stays in the first-level cache.
template <class Shape> class UnpackedBlock {
    using Dot = typename Shape::Dot;
    static constexpr int PARTS = Shape::GROUPS * Shape::PARTS;

  public:
    template <class Format>
    INLINE void unpack(int panel, Block block, Lookahead<Format> &lookahead) {
        int g = 0;
        const auto use = [&](const Group &group) __attribute__((always_inline)) {
            lookahead.step(block.first, g);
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
                                            Floats (*sums)[PANELS]) const {
        for (; rows >= ROWS; rows -= ROWS, inputs += ROWS, sums += ROWS) {
            multiply_in_registers<ROWS>(inputs, sums);
        }
        if constexpr (ROWS > 1) {
            if (rows) {
                multiply<std::max(ROWS - 2, 1)>(inputs, rows, sums);
            }
        }
    }

  private:
    Ints operands[PANELS][PARTS * Shape::OPERANDS_IN_PART], multipliers[PARTS][PANELS];
    Floats minimums[Shape::GROUPS][PANELS], factors[PANELS];

    template <int ROWS>
    INLINE void multiply_in_registers(const Inputs<Shape> *inputs, Floats (*sums)[PANELS]) const {
        const auto each = [](auto visit) __attribute__((always_inline)) {
            UNROLLED for (int r = 0; r < ROWS; r++) {
                UNROLLED for (int p = 0; p < PANELS; p++) { visit(r, p); }
            }
        };
        Ints totals[ROWS][PANELS] = {};
        _Pragma("GCC unroll 1") for (int part = 0; part < PARTS; part++) {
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
template <class Format>
void multiply_many(const char *panels, size_t stride, const Inputs<typename Format::Shape> *inputs,
                   int64_t rows, Floats (*sums)[PANELS]) {
    std::fill_n(sums[0], rows * PANELS, Floats{});
    UnpackedBlock<typename Format::Shape> unpacked;
    Lookahead<Format> lookahead(panels, stride, PANELS);
    for (const char *block = panels; block < panels + stride; block += Format::BYTES) {
        _Pragma("GCC unroll 1") for (int panel = 0; panel < PANELS; panel++) {
            unpacked.unpack(panel, Block{block + panel * LANES * stride, stride}, lookahead);
        }
        unpacked.multiply(inputs, rows, sums);
        inputs += rows;
    }
}

} // namespace tiller
