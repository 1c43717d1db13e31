// The `mma.sync` forms of `sm_120` that have a `.kind`: floats of 8, 6 and 4
// bits, with or without block scales. The fragments are those of other types.
// Lane 4g + t has the scales of column g of B, and those of row g of A if t is
// even, else of row g + 8. Selectors say which t and which bytes count.

#include "Instructions/MatrixOperands.h"
#include "Instructions/Opcodes.h"

namespace raddle::sim {
namespace {

using enum Type;

// A's type is `modes.type` and B's is `modes.sourceType`. `modes.variant` is
// the `Type` of the scales, and `modes.count` their number for each row.

/// The scales of an operand are a word, and a byte and a thread selector.
enum Input : uint8_t {
  FirstA = 0,
  FirstB = 4,
  ScalesA = 6,
  ScalesB = 9,
  FirstC = 12
};

constexpr unsigned maxDepth = 64;

/// A row of A or a column of B.
struct Line {
  std::array<float, maxDepth> values;
  std::array<float, 4> scales = {1};
};

Line readLine(const Warp &warp, const Instruction &at, bool ofA,
              unsigned number, unsigned depth) {
  const Modes &modes = at.modes;
  unsigned quad = number % 8 * 4, lower = number / 8;
  std::array<uint32_t, 8> words;
  for (unsigned i = 0; i < words.size(); ++i)
    words[i] = (*warp.input(at, ofA ? FirstA + i / 4 * 2 + lower
                                    : FirstB + i / 4))[quad + i % 4];
  Line line;
  toFloats(ofA ? modes.type : modes.sourceType, words.data(),
           std::span(line.values).first(depth));
  if (Type(modes.variant) == Pred)
    return line;
  unsigned first = ofA ? ScalesA : ScalesB;
  unsigned byte = uint16_t((*warp.input(at, first + 1))[0]);
  unsigned thread = uint16_t((*warp.input(at, first + 2))[0]);
  if (byte > 3 || byte % modes.count || thread > (ofA ? 1 : 3))
    warp.fault("invalid_operand", at, 0,
               concat("{", byte, ", ", thread, "} selects no scales of ",
                      ofA ? "A" : "B"));
  uint32_t word =
      (*warp.input(at, first))[quad + (ofA ? 2 * thread + lower : thread)] >>
      8 * byte;
  toFloats(Type(modes.variant), &word, line.scales);
  return line;
}

void multiply(Warp &warp, const Instruction &at, Mask) {
  unsigned depth = at.modes.type == E2M1x2 ? 64 : 32;
  unsigned run = depth / at.modes.count;
  bool isHalf = at.outputs.size() == 2;
  std::array<Line, 16> a;
  std::array<Line, 8> b;
  for (unsigned row = 0; row < a.size(); ++row)
    a[row] = readLine(warp, at, true, row, depth);
  for (unsigned column = 0; column < b.size(); ++column)
    b[column] = readLine(warp, at, false, column, depth);

  std::array<Row, 4> d = {};
  for (unsigned i = 0; i < 4; ++i) {
    unsigned word = isHalf ? i / 2 : i, shift = isHalf ? i % 2 * 16 : 0;
    for (unsigned lane = 0; lane < warpSize; ++lane) {
      const Line &row = a[lane / 4 + i / 2 * 8];
      const Line &column = b[lane % 4 * 2 + i % 2];
      float sum = 0;
      for (unsigned block = 0; block < at.modes.count; ++block) {
        float part = 0;
        for (unsigned k = block * run; k < (block + 1) * run; ++k)
          part += row.values[k] * column.values[k];
        sum += float(double(part) * row.scales[block] * column.scales[block]);
      }
      uint32_t c = (*warp.input(at, FirstC + word))[lane] >> shift;
      d[word][lane] |=
          isHalf ? narrow<f16Format, false>(widen<f16Format>(c) + sum) << shift
                 : std::bit_cast<uint32_t>(std::bit_cast<float>(c) + sum);
    }
  }
  for (unsigned i = 0; i < at.outputs.size(); ++i)
    *warp.output(at, i) = d[i];
  warp.block.counters.tensorFlops += uint64_t(2 * 16 * 8) * depth;
}

} // namespace

void decodeScaledProduct(Decoder &d) {
  enum Kind : uint8_t { Plain, MxNarrow, MxFp4, NvFp4 };
  d.requireFamily(120, 87);
  Modes &modes = d.modes;
  auto kind = Kind(d.takeOne(
      {"kind::f8f6f4", "kind::mxf8f6f4", "kind::mxf4", "kind::mxf4nvf4"}));
  d.takeOne({kind >= MxFp4 ? "m16n8k64" : "m16n8k32"});
  d.takeOne({"row"});
  d.takeOne({"col"});
  Type result = kind == Plain ? d.takeType({F16, F32}) : d.takeType({F32});
  for (Type *type : {&modes.type, &modes.sourceType}) {
    *type = d.takeType({E4M3, E5M2, E3M2, E2M3, E2M1});
    if (kind >= MxFp4 && std::exchange(*type, E2M1x2) != E2M1)
      d.unsupported();
  }
  d.takeType({result});

  std::vector<Slot> inputs = d.uses(1, 4, B32);
  auto append = [&](const std::vector<Slot> &slots) {
    inputs.insert(inputs.end(), slots.begin(), slots.end());
  };
  append(d.uses(2, 2, B32));
  if (kind != Plain) {
    d.takeOne({"block_scale"});
    auto size = d.takeAny({"scale_vec::1X", "scale_vec::2X", "scale_vec::4X"});
    Type scale = d.takeType({UE8M0, UE4M3});
    modes.variant = uint8_t(scale);
    modes.count = 1U << size.value_or(kind == MxFp4);
    if (kind == NvFp4 ? modes.count < (scale == UE4M3 ? 4 : 2)
                      : modes.count != kind || scale != UE8M0)
      d.fail("this kind does not have those scales");
    for (unsigned position : {4, 6}) {
      inputs.push_back(d.use(position, B32));
      append(d.uses(position + 1, 2, U16));
    }
  }
  inputs.resize(FirstC, d.literal(0));
  unsigned accumulators = result == F16 ? 2 : 4;
  Type word = result == F16 ? B32 : F32;
  append(d.uses(3, accumulators, word));
  emitForWholeWarp(d, multiply, d.defs(0, accumulators, word), inputs);
}

} // namespace raddle::sim
