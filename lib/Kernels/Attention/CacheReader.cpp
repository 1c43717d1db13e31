#include "CacheReader.h"

using namespace mlir;
using namespace raddle;

using tile::cols;
using tile::rows;
using tile::same;

/// The K of a step on halves, and the bytes in a row of `ldmatrix`.
static constexpr int64_t kStep = 16;

CacheReader::CacheReader(KernelBuilder &k, const TiledMma &mma,
                         StreamedOperand operand, int64_t keyAxis)
    : k(k), mma(mma), operand(std::move(operand)), keyAxis(keyAxis),
      narrow(findNarrowSource(k.problem, this->operand, keyAxis)) {}

StreamedOperand CacheReader::matching(StreamedOperand lhs) const {
  if (!narrow)
    return lhs;
  // A thread holds four neighbouring bytes, where an MMA expects two pairs that
  // are 8 apart.
  Expr at = lhs.cols.variable;
  auto digit = [&](int64_t stride, int64_t extent) {
    return mod(floorDiv(at, at.context().constant(stride)), extent);
  };
  lhs.index.back() = floorDiv(at, at.context().constant(kStep)) * kStep +
                     digit(2, 4) * 4 + digit(8, 2) * 2 + digit(1, 2);
  return lhs;
}

/// The fragments of two steps of the keys, or of one step of the values.
Val CacheReader::readNarrow(Val shared, Point shape, int64_t from) const {
  MLIRContext *context = k.getContext();
  tile::LayoutAttr wanted = mma.layouts(shape).rhs, held;
  if (keyAxis == kCols) {
    held = tile::mmaLayouts(k.getI8Type(), shape, mma.warps).rhs;
    SmallVector<tile::Digit> registers(wanted.getRegisters());
    registers.insert(registers.begin() + 2, rows(2, kStep));
    wanted = tile::makeLayout(context, registers, wanted.getThreads());
  } else {
    int64_t period = kStep * mma.warps[kCols];
    held =
        tile::makeLayout(context,
                         {rows(2, 1), cols(2, 1), rows(2, 8),
                          cols(shape[kCols] / period, period)},
                         {rows(4, 2), cols(8, 2), cols(mma.warps[kCols], kStep),
                          same(mma.warps[kRows])});
    int64_t group = period / 2;
    wanted = tile::makeLayout(context,
                              {rows(2, 1), cols(2, group), rows(2, 8),
                               cols(shape[kCols] / period, period)},
                              wanted.getThreads());
  }
  Val row = k.index(from), col = k.index(0);
  Val numbers = k.read(shared, row, col, held);
  return k.relabel(narrow->widen(k, operand, numbers, row, col, mma.element),
                   wanted);
}

Val CacheReader::multiply(function_ref<Val(int64_t)> lhs, Val shared,
                          Val accumulator) const {
  Point shape = accumulator.shape();
  int64_t total = cast<tile::SharedType>(shared.value.getType()).getRows();
  Val fragments;
  for (int64_t from = 0; from < total; from += mma.stepK()) {
    Val left = lhs(from);
    int64_t within = fragments ? from % fragments.shape()[kRows] : 0;
    if (within == 0)
      fragments = narrow ? readNarrow(shared, shape, from)
                         : mma.readRhs(shared, shape, k.index(from));
    accumulator = mma.multiply(
        left, k.slice(fragments, {within, 0}, mma.layouts(shape).rhs),
        accumulator);
  }
  return accumulator;
}

Val CacheReader::finish(Val accumulator) const {
  if (!narrow)
    return accumulator;
  auto [height, width] = accumulator.shape();
  auto [down, across] = mma.warps;
  return k.relabel(
      accumulator,
      tile::makeLayout(
          k.getContext(),
          {cols(2, 2), rows(2, 8), cols(2, 1),
           cols(width / (kStep * across), kStep * across),
           rows(height / (kStep * down), kStep * down)},
          {cols(4, 4), rows(8, 1), cols(across, kStep), rows(down, kStep)}));
}
