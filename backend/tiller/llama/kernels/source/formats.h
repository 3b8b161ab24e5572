// ggml's quantisation formats. Each unpacks one block of LANES adjacent rows, one row per lane.
#pragma once

#include "simd.h"

namespace tiller {

constexpr int GROUP = 32;

// 32 weights in each lane. A weight is `factor * scale * (byte - ZERO) - minimum`.
struct Group {
    Ints words[GROUP / 4];
    Ints scales[2]; // for each part, where a block has several groups
    Floats minimum;
};

// What the multiplication needs to know of a format. A format adds its size in BYTES, and
// `unpack(block, use)`, which calls `use` with each group and returns the block's factor.
template <int GROUPS_, int BITS_, int ZERO_, int PARTS_ = 1, bool HAS_MINIMUM_ = false>
struct Layout {
    static constexpr int GROUPS = GROUPS_, BITS = BITS_, ZERO = ZERO_, PARTS = PARTS_;
    static constexpr bool HAS_MINIMUM = HAS_MINIMUM_;
    static constexpr int WEIGHTS = GROUPS * GROUP;

    using Shape = Layout;
    using Dot = tiller::Dot<BITS>;
    static constexpr int OPERANDS_IN_PART = GROUP / 4 / PARTS * Dot::OPERANDS;
};

// Flipping the top bit of a signed byte adds 128.
constexpr int BYTE_ZERO = Dot<8>::SIGNED_WEIGHTS ? 0 : 128;

struct Block {
    const char *first;
    size_t stride;

    template <int WORDS> INLINE void read(size_t offset, Ints (&words)[WORDS]) const {
        UNROLLED for (int i = 0; i < WORDS / 4; i++) {
            load_transposed(first + offset + 16 * i, stride, words + 4 * i);
        }
    }

    INLINE Ints first_word() const {
        Ints words[4];
        read(0, words);
        return words[0];
    }
};

INLINE Ints bytes_of(int byte) { return all(int32_t(byte * 0x01010101u)); }

// Extracts `count` bits at bit `from` of every byte, and moves them to bit `to`.
INLINE Ints bits(Ints bytes, int from, int count, int to = 0) {
    const Ints moved = from >= to ? bytes >> (from - to) : bytes << (to - from);
    return moved & bytes_of(((1 << count) - 1) << to);
}

INLINE Ints byte_of(Ints words, int index) { return words >> 8 * index & 0xFF; }

// The word that starts two bytes into `low`.
INLINE Ints straddling(Ints low, Ints high) { return (low >> 16 & 0xFFFF) | high << 16; }

// Sixteen bytes, whose low nibbles are a group's first half.
INLINE Group nibbles_at(Block block, size_t offset) {
    Ints nibbles[4];
    block.read(offset, nibbles);
    Group group;
    UNROLLED for (int i = 0; i < 8; i++) { group.words[i] = bits(nibbles[i % 4], 4 * (i / 4), 4); }
    return group;
}

// The sixteen values that a format's nibbles stand for.
struct Codebook {
    int8_t bytes[16];

    constexpr Codebook plus(int zero) const {
        Codebook shifted = *this;
        for (int8_t &byte : shifted.bytes) {
            byte = int8_t(byte + zero);
        }
        return shifted;
    }

    INLINE Group group_at(Block block, size_t offset) const {
        Group group = nibbles_at(block, offset);
        UNROLLED for (Ints &word : group.words) { word = looked_up(bytes, word); }
        return group;
    }
};

struct Q8_0 : Layout<1, 8, BYTE_ZERO> {
    static constexpr int BYTES = 34;

    template <class Use> static INLINE Floats unpack(Block block, Use use) {
        Group group;
        block.read(2, group.words);
        UNROLLED for (Ints &word : group.words) { word ^= bytes_of(ZERO); }
        use(group);
        return low_halves(block.first_word());
    }
};

struct Q4_0 : Layout<1, 4, 8> {
    static constexpr int BYTES = 18;

    template <class Use> static INLINE Floats unpack(Block block, Use use) {
        use(nibbles_at(block, 2));
        return low_halves(block.first_word());
    }
};

// A Q4_1 block: an f16 factor, an f16 that is added to every weight, and nibbles.
struct Q4_1 : Layout<1, 4, 0, 1, true> {
    static constexpr int BYTES = 20;

    template <class Use> static INLINE Floats unpack(Block block, Use use) {
        const Ints head = block.first_word();
        Group group = nibbles_at(block, 4);
        group.minimum = -low_halves(head >> 16);
        use(group);
        return low_halves(head);
    }
};

// A Q5_0 block: an f16 factor, the 32 fifth bits in order, and nibbles.
struct Q5_0 : Layout<1, 5, 16> {
    static constexpr int BYTES = 22;

    template <class Use> static INLINE Floats unpack(Block block, Use use) {
        Ints head[4];
        block.read(0, head);
        const Ints fifths = straddling(head[0], head[1]);
        Group group = nibbles_at(block, 6);
        UNROLLED for (int i = 0; i < 8; i++) {
            // This factor copies bit n of four to bit 4 of byte n.
            group.words[i] |= (fifths >> 4 * i & 0xF) * 0x02040810 & bytes_of(0x10);
        }
        use(group);
        return low_halves(head[0]);
    }
};

// An MXFP4 block: a byte of exponent, and four-bit floats, here doubled to make them whole.
struct MXFP4 : Layout<1, 5, 16> {
    static constexpr int BYTES = 17;
    static constexpr Codebook VALUES =
        Codebook{{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}}.plus(ZERO);

    template <class Use> static INLINE Floats unpack(Block block, Use use) {
        use(VALUES.group_at(block, 1));
        // The two smallest exponents would be denormal, and count as zero.
        return larger(Floats((byte_of(block.first_word(), 0) - 1) * (1 << 23)), Floats{});
    }
};

constexpr Codebook IQ4_VALUES =
    Codebook{{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}}.plus(
        BYTE_ZERO);

struct IQ4_NL : Layout<1, 8, BYTE_ZERO> {
    static constexpr int BYTES = 18;

    template <class Use> static INLINE Floats unpack(Block block, Use use) {
        use(IQ4_VALUES.group_at(block, 2));
        return low_halves(block.first_word());
    }
};

// An IQ4_XS block: an f16 factor, the upper two bits of eight scales, their lower four, nibbles.
struct IQ4_XS : Layout<8, 8, BYTE_ZERO> {
    static constexpr int BYTES = 136;

    template <class Use> static INLINE Floats unpack(Block block, Use use) {
        Ints head[4];
        block.read(0, head);
        UNROLLED for (int g = 0; g < GROUPS; g++) {
            Group group = IQ4_VALUES.group_at(block, 8 + 16 * g);
            group.scales[0] = ((head[1] >> 4 * g & 0xF) | (head[0] >> (12 + 2 * g) & 0x30)) - 32;
            use(group);
        }
        return low_halves(head[0]);
    }
};

// A Q3_K block: third bits, lower two bits, sixteen scales of six bits and an f16 factor.
struct Q3_K : Layout<8, 3, 4, 2> {
    static constexpr int BYTES = 110;

    template <class Use> static INLINE Floats unpack(Block block, Use use) {
        Ints tail[4], thirds[8], pairs[8];
        block.read(BYTES - 16, tail);
        block.read(0, thirds);
        const Ints lower[] = {straddling(tail[0], tail[1]), straddling(tail[1], tail[2])};
        const Ints upper = straddling(tail[2], tail[3]);
        UNROLLED for (int g = 0; g < GROUPS; g++) {
            if (g % 4 == 0) {
                block.read(32 + 8 * g, pairs);
            }
            const Ints scales =
                bits(lower[g / 2 % 2], 4 * (g / 4), 4) | bits(upper, 2 * (g / 2), 2, 4);
            Group group;
            UNROLLED for (int part = 0; part < PARTS; part++) {
                group.scales[part] = byte_of(scales, 2 * (g % 2) + part) - 32;
            }
            UNROLLED for (int i = 0; i < 8; i++) {
                group.words[i] = bits(pairs[i], 2 * (g % 4), 2) | bits(thirds[i], g, 1, 2);
            }
            use(group);
        }
        return low_halves(tail[3] >> 16);
    }
};

// Q4_K and Q5_K: two f16 factors, eight scales and minimums of six bits, any fifth bits, nibbles.
// Five bits are centred on a ZERO, which keeps their sums small, and the minimum makes up for it.
template <int BITS> struct WithMinimums : Layout<8, BITS, BITS == 5 ? 16 : 0, 1, true> {
    static constexpr int BYTES = 16 + 32 * BITS;

    template <class Use> static INLINE Floats unpack(Block block, Use use) {
        Ints head[4], fifths[8], nibbles[8];
        block.read(0, head);
        const Floats factor = low_halves(head[0]), minimum = low_halves(head[0] >> 16);
        const Ints scales[] = {bits(head[1], 0, 6), bits(head[3], 0, 4) | bits(head[1], 6, 2, 4)};
        const Ints minimums[] = {bits(head[2], 0, 6), bits(head[3], 4, 4) | bits(head[2], 6, 2, 4)};
        if constexpr (BITS == 5) {
            block.read(16, fifths);
        }
        UNROLLED for (int g = 0; g < 8; g++) {
            if (g % 2 == 0) {
                block.read(BYTES - 128 + 16 * g, nibbles);
            }
            Group group;
            group.scales[0] = byte_of(scales[g / 4], g % 4);
            group.minimum = minimum * to_floats(byte_of(minimums[g / 4], g % 4));
            UNROLLED for (int i = 0; i < 8; i++) {
                group.words[i] = bits(nibbles[i], 4 * (g % 2), 4);
            }
            if constexpr (BITS == 5) {
                UNROLLED for (int i = 0; i < 8; i++) { group.words[i] |= bits(fifths[i], g, 1, 4); }
                group.minimum = multiply_add(factor * float(-WithMinimums::ZERO),
                                             to_floats(group.scales[0]), group.minimum);
            }
            use(group);
        }
        return factor;
    }
};

using Q4_K = WithMinimums<4>;
using Q5_K = WithMinimums<5>;

// A Q6_K block: low nibbles, upper two bits, sixteen signed scales and an f16 factor.
struct Q6_K : Layout<8, 6, 32, 2> {
    static constexpr int BYTES = 210;

    template <class Use> static INLINE Floats unpack(Block block, Use use) {
        Ints scales[4], tail[4], pairs[8], nibbles[2][8];
        block.read(192, scales);
        UNROLLED for (int g = 0; g < GROUPS; g++) {
            if (g % 4 == 0) {
                block.read(128 + 8 * g, pairs);
            }
            if (g % 4 < 2) {
                block.read(64 * (g / 4) + 32 * (g % 2), nibbles[g % 2]);
            }
            Group group;
            UNROLLED for (int part = 0; part < PARTS; part++) {
                group.scales[part] = scales[g / 2] << (24 - 8 * (2 * (g % 2) + part)) >> 24;
            }
            UNROLLED for (int i = 0; i < 8; i++) {
                group.words[i] =
                    bits(nibbles[g % 2][i], 4 * (g % 4 / 2), 4) | bits(pairs[i], 2 * (g % 4), 2, 4);
            }
            use(group);
        }
        block.read(BYTES - 16, tail);
        return low_halves(tail[3] >> 16);
    }
};

} // namespace tiller
