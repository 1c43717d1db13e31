// `tcgen05.mma`.
//
// A block computes 128 or 64 rows, each in a lane of its tensor memory. Alone,
// it has 64 rows in one half of each quarter of the lanes. In a pair it has
// them twice: the lower 64 lanes take the first half of N, and the upper lanes
// the second. Each block of a pair holds its own rows of A and half of B.

#include "Instructions/Tcgen05.h"

#include <cstring>

namespace raddle::sim {
namespace {

using enum Type;

/// `modes.variant`. `modes.count` is the number of blocks, `modes.bytes` that
/// of the scales of a row, and `modes.remote` says that A is in tensor memory.
enum Kind : uint8_t { Half, Tf32, Narrow, Integer, MxNarrow, MxFp4, NvFp4 };

/// The masks of the lanes that keep their values come last.
enum Input : uint8_t {
  Accumulator,
  MatrixA,
  MatrixB,
  Descriptor,
  Accumulates,
  ShiftOfD,
  ScalesA,
  ScalesB,
  FirstMask
};

constexpr unsigned maxDepth = 64, maxScales = 4, maxColumns = 256;

/// What an instruction descriptor says.
struct Form {
  Form(Kind kind, uint32_t bits);
  /// Empty if the hardware has this form.
  std::string_view whyInvalid(Kind kind, unsigned blocks) const;

  uint32_t bits;
  /// `Pred` for a code that means nothing.
  Type a, b, d = F32, scale = UE8M0;
  unsigned m, n, depth;
  bool transposedA, transposedB;

  uint32_t field(unsigned first, unsigned count) const {
    return bits >> first & ((1U << count) - 1);
  }
};

Form::Form(Kind kind, uint32_t bits)
    : bits(bits), m(field(24, 5) * 16), n(field(17, 6) * 8),
      transposedA(field(15, 1)), transposedB(field(16, 1)) {
  using Codes = std::array<Type, 8>;
  constexpr Codes narrow = {E4M3, E5M2, Pred, E2M3, E3M2, E2M1};
  constexpr Codes packed = {Pred, E2M1x2};
  constexpr std::array<Codes, 7> types = {Codes{F16, BF16},
                                          Codes{Pred, Pred, TF32},
                                          narrow,
                                          Codes{U8, S8},
                                          narrow,
                                          packed,
                                          packed};
  a = types[kind][field(7, 3)];
  b = types[kind][field(10, 3)];
  depth = std::array{16U, 8U, 32U, 32U, 32U, 64U, 64U}[kind];
  if (kind < MxNarrow)
    d = std::array{F16, F32, S32, Pred}[field(4, 2)];
  else if (!field(23, 1))
    scale = kind == NvFp4 ? UE4M3 : Pred;
}

std::string_view Form::whyInvalid(Kind kind, unsigned blocks) const {
  uint32_t reserved = kind >= MxNarrow  ? 0x8700004f
                      : kind == Integer ? 0xe0806047
                                        : 0xe080004f;
  if (bits & reserved)
    return "sets a bit that is reserved, or is for sparse or .ws products";
  if (a == Pred || b == Pred || d == Pred || scale == Pred ||
      (kind == Half && a != b) || (d == S32) != (kind == Integer) ||
      (d == F16 && (a == BF16 || a == TF32)))
    return "names types that this kind does not have";
  if (kind >= MxFp4 && (transposedA || transposedB))
    return "transposes packed fp4";
  unsigned step = 8 * blocks;
  if ((transposedB && depth == 32) ||
      (kind == Integer && (blocks > 1 || n > 32)))
    step *= 2;
  if ((m != 128 * blocks && m != 64 * blocks) || !n || n > maxColumns ||
      n % step)
    return "names a shape that this kind does not have";
  if (kind >= MxNarrow && m != 128 * blocks)
    return "has scales for 64 rows, which the simulator does not support";
  return {};
}

/// An element for each lane of a quarter.
using Lanes = std::array<float, warpSize>;

/// The elements of an operand in shared memory, by line along M or N.
struct Operand {
  float at(size_t line, size_t k) const {
    return values[line * lineStep + k * depthStep];
  }
  std::vector<float> values;
  size_t lineStep, depthStep;
};

/// What one quarter of the lanes multiplies.
struct Quarter {
  alignas(64) std::array<Lanes, maxDepth> a;
  std::array<Lanes, maxScales> scalesA;
  std::array<std::array<float, maxScales>, maxColumns> scalesB;
  /// The lanes that are written.
  Mask lanes;
  uint32_t *firstColumn;
};

class TensorProduct {
public:
  TensorProduct(Warp &warp, const Instruction &at, unsigned lane)
      : warp(warp), at(at), lane(lane), kind(Kind(at.modes.variant)),
        form(kind, input(Descriptor)), blocks(blockGroupOf(warp, at, lane)),
        access(warp, at, lane, TensorAccess::Product),
        rows(form.m / blocks.size()),
        isFolded(blocks.size() == 2 && rows == 64),
        columns(form.n / (isFolded ? 2 : 1)), accumulates(input(Accumulates)) {
    if (std::string_view why = form.whyInvalid(kind, blocks.size());
        !why.empty())
      access.refuse(
          concat("the instruction descriptor ", hex(form.bits), " ", why));
    if (at.modes.remote && form.transposedA)
      access.refuse("an A in tensor memory cannot be transposed");
  }

  void run() {
    std::vector<Operand> b;
    b.reserve(blocks.size());
    for (Block *block : blocks)
      b.push_back(read(*block, MatrixB, form.b, form.n / blocks.size(),
                       form.transposedB));
    for (Block *block : blocks) {
      Operand a;
      if (!at.modes.remote)
        a = read(*block, MatrixA, form.a, rows, form.transposedA);
      for (unsigned top = 0; top < TensorMemory::lanes; top += warpSize) {
        Quarter quarter;
        prepare(quarter, *block, a, top);
        static const auto multiply = vectorized<multiplyQuarter>();
        for (unsigned half = 0; half < blocks.size(); ++half)
          if (!isFolded || half == top / 64)
            multiply(*this, quarter, b[half], isFolded ? 0 : half * form.n / 2);
      }
    }
    warp.block.counters.tensorFlops +=
        uint64_t(2) * form.m * form.n * form.depth;
  }

private:
  uint32_t input(unsigned position) const {
    return (*warp.input(at, position))[lane];
  }

  Operand read(Block &block, Input position, Type type, unsigned lines,
               bool transposed) const {
    SharedMatrix matrix = readMatrixDescriptor(warp, at, position, lane);
    if ((matrix.atom != pieceBytes) != (transposed && type == TF32))
      access.refuse("the swizzle in atoms of 32 bytes is for transposed TF32, "
                    "which has no other");
    std::vector<uint32_t> pieces =
        transposed ? matrix.locate(form.depth, lines * depthBytes / form.depth,
                                   transposed)
                   : matrix.locate(lines, depthBytes, transposed);
    unsigned bits = type == E2M1 ? 4 : type == E2M3 || type == E3M2 ? 6 : 8;
    access.readShared(block, pieces, 2 * bits);
    Operand operand = {std::vector<float>(size_t(lines) * form.depth),
                       transposed ? 1 : form.depth, transposed ? lines : 1};
    toFloats(type, gatherPieces(block, pieces, bits).data(), operand.values);
    return operand;
  }

  /// The part of a matrix in tensor memory that lies in the quarter from `top`.
  TensorArea areaOf(uint32_t address, unsigned top, unsigned width) const {
    auto area =
        TensorArea::at(address, rows == 64 && !isFolded ? 16 : warpSize, width);
    if (area.lane + area.lanes > warpSize)
      access.refuse(concat("a matrix cannot start at lane ", area.lane));
    area.lane += top;
    return area;
  }

  /// The scales of each of `lines` rows or columns are the bytes from `first`
  /// on, in lane `line % 32` of every quarter and column `line / 32`.
  template <typename Take>
  void readScales(Block &block, Input position, unsigned first, unsigned top,
                  unsigned firstLine, unsigned lines, Take take) const {
    if (first % at.modes.bytes)
      access.refuse(concat("the scales cannot start at byte ", first));
    // The top bits of the address may repeat `first`.
    TensorArea area = areaOf((input(position) & 0x3fffffff) + firstLine / 32,
                             top, (lines + 31) / 32);
    access.read(block, area);
    for (unsigned line = 0; line < lines; ++line) {
      uint32_t word =
          block.tensorMemory.column(area.column + line / 32)[top + line % 32] >>
          8 * first;
      std::array<float, maxScales> scales;
      toFloats(form.scale, &word, scales);
      take(line, scales);
    }
  }

  void prepare(Quarter &quarter, Block &block, const Operand &a,
               unsigned top) const {
    TensorMemory &memory = block.tensorMemory;
    TensorArea d = areaOf(input(Accumulator), top, columns);
    TensorArea own;
    if (at.modes.remote) {
      own = areaOf(input(MatrixA), top, depthBytes / sizeof(uint32_t));
      if (own.lane != d.lane)
        access.refuse("A and D start in different lanes");
      access.read(block, own);
    }
    float sign = form.field(13, 1) == form.field(14, 1) ? 1 : -1;
    unsigned firstRow = d.lanes == warpSize ? top % rows : top / 2;
    quarter.a = {};
    for (unsigned row = 0; row < d.lanes; ++row) {
      std::array<float, maxDepth> values;
      if (at.modes.remote) {
        std::array<uint32_t, depthBytes / sizeof(uint32_t)> words;
        for (unsigned i = 0; i < words.size(); ++i)
          words[i] = memory.column(own.column + i)[own.lane + row];
        toFloats(form.a, words.data(), std::span(values).first(form.depth));
      }
      for (unsigned k = 0; k < form.depth; ++k)
        quarter.a[k][d.lane - top + row] =
            sign * (at.modes.remote ? values[k] : a.at(firstRow + row, k));
    }
    if (kind >= MxNarrow) {
      readScales(block, ScalesA, form.field(29, 2), top, top, warpSize,
                 [&](unsigned row, const auto &scales) {
                   for (unsigned i = 0; i < maxScales; ++i)
                     quarter.scalesA[i][row] = scales[i];
                 });
      readScales(block, ScalesB, form.field(4, 2), top, 0, form.n,
                 [&](unsigned column, const auto &scales) {
                   quarter.scalesB[column] = scales;
                 });
    }
    access.write(block, d);
    unsigned mask = FirstMask + block.rank % blocks.size() * 4 + top / warpSize;
    quarter.lanes = allLanes >> (warpSize - d.lanes) << (d.lane - top) &
                    ~(mask < at.inputs.size() ? input(mask) : 0);
    quarter.firstColumn = memory.column(d.column) + top;
  }

  SIM_INLINE Lanes sumColumn(const Quarter &quarter, const Operand &b,
                             unsigned line, unsigned column) const {
    Lanes sums = {};
    if (kind < MxNarrow) {
      for (unsigned term = 0; term < form.depth; ++term) {
        unsigned k = depthOfTerm(term, form.depth);
        float factor = b.at(line, k);
        for (unsigned row = 0; row < warpSize; ++row)
          sums[row] += quarter.a[k][row] * factor;
      }
      return sums;
    }
    // One scale alone may leave the range of f32.
    unsigned run = form.depth / at.modes.bytes;
    for (unsigned i = 0; i < at.modes.bytes; ++i) {
      Lanes part = {};
      for (unsigned k = i * run; k < (i + 1) * run; ++k)
        for (unsigned row = 0; row < warpSize; ++row)
          part[row] += quarter.a[k][row] * b.at(line, k);
      for (unsigned row = 0; row < warpSize; ++row)
        sums[row] += float(double(part[row]) * quarter.scalesA[i][row] *
                           quarter.scalesB[column][i]);
    }
    return sums;
  }

  SIM_INLINE void addColumn(Row &d, const Lanes &sums, float keptShare) const {
    if (form.d == F32) {
      for (unsigned row = 0; row < warpSize; ++row)
        d[row] = std::bit_cast<uint32_t>(readLane<float>(&d, row) * keptShare +
                                         sums[row]);
    } else if (form.d == F16) {
      for (unsigned row = 0; row < warpSize; ++row)
        d[row] = narrow<f16Format, false>(widen<f16Format>(d[row]) * keptShare +
                                          sums[row]);
    } else {
      for (unsigned row = 0; row < warpSize; ++row) {
        int64_t sum = int64_t(int32_t(d[row])) + int32_t(sums[row]);
        d[row] = form.field(3, 1)
                     ? std::clamp<int64_t>(sum, INT32_MIN, INT32_MAX)
                     : sum;
      }
    }
  }

  /// Computes the columns from `first` on with one block's part of B.
  SIM_INLINE static void multiplyQuarter(const TensorProduct &product,
                                         const Quarter &quarter,
                                         const Operand &b, unsigned first) {
    float keptShare = 1.0F / float(1U << product.input(ShiftOfD));
    for (unsigned line = 0; line < product.form.n / product.blocks.size();
         ++line) {
      uint32_t *words =
          quarter.firstColumn + size_t(first + line) * TensorMemory::lanes;
      Row old, d = {};
      std::memcpy(&old, words, sizeof(old));
      if (product.accumulates)
        d = old;
      product.addColumn(d, product.sumColumn(quarter, b, line, first + line),
                        keptShare);
      copyLanes(old, d, quarter.lanes);
      std::memcpy(words, &old, sizeof(old));
    }
  }

  Warp &warp;
  const Instruction &at;
  const unsigned lane;
  const Kind kind;
  const Form form;
  const std::vector<Block *> blocks;
  const TensorAccess access;
  /// Of one block.
  const unsigned rows;
  /// Whether the halves of N lie in different lanes.
  const bool isFolded;
  const unsigned columns;
  const bool accumulates;
};

void multiply(Warp &warp, const Instruction &at, Mask lanes) {
  for (unsigned lane : LanesOf{lanes})
    TensorProduct(warp, at, lane).run();
}

/// The number of scales of a row.
unsigned takeScaleCount(Decoder &d, Kind kind) {
  d.takeOne({"block_scale"});
  unsigned count = kind == MxNarrow ? 1 : kind == MxFp4 ? 2 : 0;
  unsigned named = count;
  if (auto size =
          d.takeAny({"scale_vec::1X", "scale_vec::2X", "scale_vec::4X"})) {
    d.requireSpecific();
    named = 1U << *size;
  } else if (auto isLong = d.takeAny({"block16", "block32"})) {
    d.require(100, 88);
    named = (kind == MxNarrow ? 2 : 4) >> *isLong;
  }
  if (count ? named != count : named < 2)
    d.fail("this kind does not have that number of scales");
  return named;
}

} // namespace

void decodeTensorProduct(Decoder &d) {
  if (d.takeAny({"sp", "ws", "ashift"}))
    d.unsupported();
  takeBlockGroup(d);
  Modes &modes = d.modes;
  auto kind =
      Kind(d.takeOne({"kind::f16", "kind::tf32", "kind::f8f6f4", "kind::i8",
                      "kind::mxf8f6f4", "kind::mxf4", "kind::mxf4nvf4"}));
  if (kind == Integer)
    d.requireSpecific();
  // The collector only saves reads of A.
  d.takeAny({"collector::a::fill", "collector::a::use", "collector::a::lastuse",
             "collector::a::discard"});
  bool inTensorMemory = d.operand(1).kind == syntax::Operand::Address;
  std::vector<Slot> inputs(FirstMask, d.literal(0));
  inputs[Accumulator] = useTensorAddress(d, 0);
  inputs[MatrixA] = inTensorMemory ? useTensorAddress(d, 1) : d.use(1, B64);
  inputs[MatrixB] = d.use(2, B64);
  inputs[Descriptor] = d.use(3, B32);
  unsigned next = 4;
  if (kind >= MxNarrow) {
    modes.bytes = takeScaleCount(d, kind);
    inputs[ScalesA] = useTensorAddress(d, next++);
    inputs[ScalesB] = useTensorAddress(d, next++);
  } else if (d.operand(next).kind == syntax::Operand::List) {
    std::ranges::copy(d.uses(next++, 4 * modes.count, B32),
                      std::back_inserter(inputs));
  }
  inputs[Accumulates] = d.use(next++, Pred);
  if (kind <= Tf32 && next < d.operandCount()) {
    if (d.immediate(next) > 15)
      d.fail("scale-input-d must be from 0 to 15");
    inputs[ShiftOfD] = d.literal(d.immediate(next));
  }
  modes.variant = kind;
  modes.remote = inTensorMemory;
  d.emit(multiply, {}, inputs);
}

} // namespace raddle::sim
