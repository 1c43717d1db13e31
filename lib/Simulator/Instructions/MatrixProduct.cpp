// `mma.sync`.
//
// In every shape but the old m8n8k4 on f16, a register of A holds 8 rows and a
// register of B 8 columns. Lane 4g + t has the t-th word of row or column g, so
// an element of D sums, over pairs of registers and over t, the dot product of
// two words. A's registers alternate between the upper and lower 8 rows. Lane
// 4g + t has columns 2t and 2t + 1 of row g of C and D, then those of row g
// + 8.

#include "Instructions/Opcodes.h"
#include "Machine/Block.h"

#include <cstring>

namespace raddle::sim {
namespace {

using enum Type;

// A's type is `modes.type`, B's is `modes.sourceType`, and `modes.count` is the
// number of registers of B. The inputs are those of A, B and C.

/// The bits of `modes.variant`.
enum ProductFlag : uint8_t {
  HalfAccumulator = 1,
  XorBits = 2,
  ColumnMajorA = 4,
  RowMajorB = 8
};

using Floats = std::array<float, warpSize>;
/// Only SIM_INLINE functions may take or return one: how it is passed depends
/// on the instruction set.
using Vector = float __attribute__((vector_size(32)));
constexpr unsigned vectorLanes = 8;

/// One element of each lane's word.
template <Type T>
SIM_INLINE void unpack(const Row &row, unsigned element, Floats &values) {
  constexpr Format format = T == F16    ? f16Format
                            : T == BF16 ? bf16Format
                            : T == E4M3 ? e4m3Format
                                        : e5m2Format;
  // The tensor cores ignore the low bits of a tf32.
  for (unsigned lane = 0; lane < warpSize; ++lane)
    values[lane] = T == TF32
                       ? widen<tf32Format>(row[lane] >> 13)
                       : widen<format>(row[lane] >> format.width() * element);
}

SIM_INLINE Vector loadVector(const Floats &values, size_t index) {
  Vector vector;
  std::memcpy(&vector, &values[index * vectorLanes], sizeof(vector));
  return vector;
}

SIM_INLINE Vector weave(Vector p, Vector q, bool high) {
  return high ? __builtin_shufflevector(p, q, 2, 10, 3, 11, 6, 14, 7, 15)
              : __builtin_shufflevector(p, q, 0, 8, 1, 9, 4, 12, 5, 13);
}

/// For each t, the elements of the even and of the odd columns, in the order in
/// which the lanes of D need them.
using Columns = std::array<std::array<Vector, 2>, 4>;

SIM_INLINE Columns spreadColumns(const Floats &b) {
  std::array<Vector, 4> x = {loadVector(b, 0), loadVector(b, 1),
                             loadVector(b, 2), loadVector(b, 3)};
  Columns columns;
  for (size_t high = 0; high < 2; ++high) {
    Vector p = weave(x[0], x[1], high), q = weave(x[2], x[3], high);
    columns[2 * high] = {
        __builtin_shufflevector(p, q, 0, 1, 8, 9, 0, 1, 8, 9),
        __builtin_shufflevector(p, q, 4, 5, 12, 13, 4, 5, 12, 13)};
    columns[2 * high + 1] = {
        __builtin_shufflevector(p, q, 2, 3, 10, 11, 2, 3, 10, 11),
        __builtin_shufflevector(p, q, 6, 7, 14, 15, 6, 7, 14, 15)};
  }
  return columns;
}

/// The sums for the even and the odd columns of 8 rows.
using Sums = std::array<std::array<Vector, warpSize / vectorLanes>, 2>;

template <unsigned T>
SIM_INLINE void accumulate(Sums &sums, size_t index, Vector a,
                           const Columns &columns) {
  a = __builtin_shufflevector(a, a, T, T, T, T, T + 4, T + 4, T + 4, T + 4);
  sums[0][index] += a * columns[T][0];
  sums[1][index] += a * columns[T][1];
}

/// The `index`th element of each lane's part of C, which starts at `first`.
SIM_INLINE void readAccumulator(const Warp &warp,
                                const Instruction &instruction, unsigned first,
                                unsigned index, Floats &values) {
  if (instruction.modes.variant & HalfAccumulator)
    unpack<F16>(*warp.input(instruction, first + index / 2), index % 2, values);
  else
    std::memcpy(&values, warp.input(instruction, first + index),
                sizeof(values));
}

SIM_INLINE void writeResults(Warp &warp, const Instruction &instruction,
                             const Floats *d) {
  for (size_t i = 0; i < instruction.outputs.size(); ++i) {
    Row &output = *warp.output(instruction, i);
    if (instruction.modes.variant & HalfAccumulator)
      for (unsigned lane = 0; lane < warpSize; ++lane)
        output[lane] = narrow<f16Format, false>(d[2 * i][lane]) |
                       narrow<f16Format, false>(d[2 * i + 1][lane]) << 16;
    else
      std::memcpy(&output, &d[i], sizeof(output));
  }
}

void countFlops(Warp &warp, unsigned m, unsigned k) {
  warp.block.counters.tensorFlops += uint64_t(2 * 8) * m * k;
}

/// The m16n8 shapes on floats. Products are exact, and are summed in f32.
template <Type A, Type B>
SIM_INLINE void multiplyFloats(Warp &warp, const Instruction &instruction,
                               Mask) {
  constexpr unsigned perWord = A == TF32 ? 1 : A == F16 || A == BF16 ? 2 : 4;
  unsigned registers = instruction.modes.count;
  std::array<Floats, size_t(2) * perWord> a[2];
  std::array<Columns, size_t(2) * perWord> b;
  for (unsigned reg = 0; reg < registers; ++reg) {
    for (unsigned element = 0; element < perWord; ++element) {
      unsigned step = reg * perWord + element;
      Floats values;
      unpack<B>(*warp.input(instruction, 2 * registers + reg), element, values);
      b[step] = spreadColumns(values);
      for (unsigned half = 0; half < 2; ++half)
        unpack<A>(*warp.input(instruction, 2 * reg + half), element,
                  a[half][step]);
    }
  }

  std::array<Floats, 4> d;
  for (unsigned half = 0; half < 2; ++half) {
    Sums sums = {};
    for (unsigned step = 0; step < registers * perWord; ++step) {
      for (size_t index = 0; index < sums[0].size(); ++index) {
        Vector rows = loadVector(a[half][step], index);
        accumulate<0>(sums, index, rows, b[step]);
        accumulate<1>(sums, index, rows, b[step]);
        accumulate<2>(sums, index, rows, b[step]);
        accumulate<3>(sums, index, rows, b[step]);
      }
    }
    for (unsigned odd = 0; odd < 2; ++odd) {
      Floats &values = d[2 * half + odd];
      readAccumulator(warp, instruction, 3 * registers, 2 * half + odd, values);
      for (size_t index = 0; index < sums[0].size(); ++index) {
        Vector total = loadVector(values, index) + sums[odd][index];
        std::memcpy(&values[index * vectorLanes], &total, sizeof(total));
      }
    }
  }
  writeResults(warp, instruction, d.data());
  countFlops(warp, 16, registers * 4 * perWord);
}

/// Any shape, one word at a time. `addProduct(sum, a, b)` returns a new sum.
template <typename Word, typename Sum, typename AddProduct>
void multiplyWords(Warp &warp, const Instruction &instruction,
                   AddProduct addProduct) {
  const Modes &modes = instruction.modes;
  unsigned halves = instruction.outputs.size() / 2,
           firstB = halves * modes.count;
  std::array<std::array<Sum, warpSize>, 4> d;
  for (unsigned i = 0; i < 2 * halves; ++i) {
    for (unsigned lane = 0; lane < warpSize; ++lane) {
      unsigned row = lane / 4, column = 2 * (lane % 4) + i % 2;
      auto word = [&](unsigned position, unsigned from) {
        return readLane<Word>(warp.input(instruction, position), from);
      };
      Sum sum = word(firstB + modes.count + i, lane);
      for (unsigned reg = 0; reg < modes.count; ++reg)
        for (unsigned t = 0; t < 4; ++t)
          sum = addProduct(sum, word(halves * reg + i / 2, 4 * row + t),
                           word(firstB + reg, 4 * column + t));
      if constexpr (std::is_integral_v<Sum>)
        if (modes.saturateFinite)
          sum = std::clamp<Sum>(sum, INT32_MIN, INT32_MAX);
      d[i][lane] = sum;
    }
  }
  for (unsigned i = 0; i < 2 * halves; ++i)
    for (unsigned lane = 0; lane < warpSize; ++lane)
      writeLane(warp.output(instruction, i), lane, Word(d[i][lane]));
  countFlops(warp, 8 * halves,
             modes.count * 32 * sizeof(Word) / bitsOf(modes.type));
}

void multiplyIntegers(Warp &warp, const Instruction &instruction, Mask) {
  const Modes &modes = instruction.modes;
  unsigned bits = bitsOf(modes.type);
  multiplyWords<int32_t, int64_t>(
      warp, instruction, [&](int64_t sum, uint32_t a, uint32_t b) {
        if (bits == 1)
          return sum + std::popcount(modes.variant & XorBits ? a ^ b : a & b);
        for (unsigned shift = 0; shift < 32; shift += bits)
          sum += int64_t(extend(a >> shift, bits, isSigned(modes.type)) *
                         extend(b >> shift, bits, isSigned(modes.sourceType)));
        return sum;
      });
}

void multiplyDoubles(Warp &warp, const Instruction &instruction, Mask) {
  multiplyWords<double, double>(
      warp, instruction,
      [](double sum, double a, double b) { return std::fma(a, b, sum); });
}

/// m8n8k4 on f16: each of four sets of 8 lanes computes a product of its own.
void multiplyInQuadPairs(Warp &warp, const Instruction &instruction, Mask) {
  unsigned variant = instruction.modes.variant;
  std::array<Floats, 8> d;
  for (unsigned i = 0; i < d.size(); ++i) {
    readAccumulator(warp, instruction, 4, i, d[i]);
    for (unsigned lane = 0; lane < warpSize; ++lane) {
      // An operand's element at `index` (a row of A, a column of B) and `k`.
      auto element = [&](unsigned first, bool alongK, unsigned index,
                         unsigned k) {
        unsigned owner =
            (lane & 12) + index / 4 * 16 + (alongK ? index % 4 : k);
        unsigned part = alongK ? k : index % 4;
        return widen<f16Format>(
            (*warp.input(instruction, first + part / 2))[owner] >>
            16 * (part % 2));
      };
      bool half = variant & HalfAccumulator;
      unsigned row = lane / 16 * 4 + (half ? lane % 4 : (lane & 1) + (i & 2));
      unsigned column = half ? i : (i & 5) + (lane & 2);
      for (unsigned k = 0; k < 4; ++k)
        d[i][lane] += element(0, !(variant & ColumnMajorA), row, k) *
                      element(2, !(variant & RowMajorB), column, k);
    }
  }
  writeResults(warp, instruction, d.data());
  countFlops(warp, 4 * 8, 4);
}

struct Shape {
  unsigned m, k;
};

Shape takeShape(Decoder &d) {
  constexpr auto shapes = std::to_array<Shape>({{8, 4},
                                                {8, 16},
                                                {8, 32},
                                                {8, 128},
                                                {16, 4},
                                                {16, 8},
                                                {16, 16},
                                                {16, 32},
                                                {16, 64},
                                                {16, 128},
                                                {16, 256}});
  return shapes[d.takeOne({"m8n8k4", "m8n8k16", "m8n8k32", "m8n8k128",
                           "m16n8k4", "m16n8k8", "m16n8k16", "m16n8k32",
                           "m16n8k64", "m16n8k128", "m16n8k256"})];
}

Handler floatHandler(Decoder &d, Shape shape, Type result) {
  Type a = d.modes.type, b = d.modes.sourceType;
  if (bitsOf(a) == 8) {
    d.require(89, result == F16 || shape.k == 16 ? 87 : 84);
    if (a == E4M3)
      return b == E4M3 ? vectorized<multiplyFloats<E4M3, E4M3>>()
                       : vectorized<multiplyFloats<E4M3, E5M2>>();
    return b == E4M3 ? vectorized<multiplyFloats<E5M2, E4M3>>()
                     : vectorized<multiplyFloats<E5M2, E5M2>>();
  }
  if (a != b || (a != F16 && result != F32))
    d.unsupported();
  if (a == F16)
    return vectorized<multiplyFloats<F16, F16>>();
  return a == BF16 ? vectorized<multiplyFloats<BF16, BF16>>()
                   : vectorized<multiplyFloats<TF32, TF32>>();
}

Handler chooseHandler(Decoder &d, Shape shape, Type result) {
  Modes &modes = d.modes;
  unsigned most = modes.type == F64 ? 4 : 2;
  if (!modes.count || modes.count > (shape.m == 8 ? 1 : most))
    d.unsupported();
  d.require(80, 70);
  if (modes.type == F64) {
    if (shape.m == 16)
      d.require(90, 78);
    d.take("rn");
    return multiplyDoubles;
  }
  if (isFloat(modes.type)) {
    if (shape.m != 16)
      d.unsupported();
    return floatHandler(d, shape, result);
  }
  if (modes.type == B1) {
    modes.variant |= d.takeOne({"and", "xor"}) ? XorBits : 0;
    d.takeOne({"popc"});
  } else {
    modes.saturateFinite = d.take("satfinite");
  }
  return multiplyIntegers;
}

void decodeProduct(Decoder &d) {
  if (d.takeAny({"sp", "sp::ordered_metadata"}))
    d.unsupported();
  if (d.has("block_scale") || d.has("kind::f8f6f4"))
    return decodeScaledProduct(d);
  Modes &modes = d.modes;
  Shape shape = takeShape(d);
  modes.variant |= d.takeOne({"row", "col"}) ? ColumnMajorA : 0;
  modes.variant |= d.takeOne({"col", "row"}) ? RowMajorB : 0;
  Type result = d.takeType({F16, F32, F64, S32});
  Types operands = {B1, U4, S4, U8, S8, E4M3, E5M2, F16, BF16, TF32, F64};
  Type a = modes.type = d.takeType(operands);
  Type b = modes.sourceType = d.takeType(operands);
  d.takeType({result});
  bool quadPairs = a == F16 && b == F16 && shape.m == 8 && shape.k == 4;
  if (bitsOf(a) != bitsOf(b) || isFloat(a) != isFloat(b) ||
      isFloat(a) != isFloat(result) || (a == F64) != (result == F64) ||
      (modes.variant && !quadPairs))
    d.unsupported();
  modes.variant |= result == F16 ? HalfAccumulator : 0;

  Type word = a == F64 ? B64 : B32;
  modes.count = quadPairs ? 2 : shape.k * bitsOf(a) / (4 * bitsOf(word));
  Handler handler =
      quadPairs ? multiplyInQuadPairs : chooseHandler(d, shape, result);
  unsigned accumulators = (quadPairs ? 8 : shape.m / 4) >> (result == F16);
  Type accumulator = result == F16 ? B32 : result;
  std::vector<Slot> inputs = d.uses(1, modes.count * shape.m / 8, word);
  std::ranges::copy(d.uses(2, modes.count, word), std::back_inserter(inputs));
  std::ranges::copy(d.uses(3, accumulators, accumulator),
                    std::back_inserter(inputs));
  emitForWholeWarp(d, handler, d.defs(0, accumulators, accumulator), inputs);
}

} // namespace

void addMatrixProductOpcodes(OpcodeTable &table) {
  table.general.emplace("mma", decodeProduct);
}

} // namespace raddle::sim
