#include "../PassDetail.h"
#include "Steps.h"

#include "raddle/Analysis/Sizes.h"

using namespace mlir;
using namespace raddle;

/// The slices that take the halves of the columns of `op`; none if it has other
/// users.
static SmallVector<SliceOp, 2> findHalves(SizeAnalysis &sizes, GroupedMmOp op) {
  SmallVector<SliceOp, 2> halves;
  int64_t columns = op.getType().getDimSize(1);
  for (Operation *user : op->getUsers()) {
    if (isa<tensor::DimOp>(user))
      continue;
    auto slice = dyn_cast<SliceOp>(user);
    if (!slice || ShapedType::isDynamic(columns) || slice.getStep(1) != 1 ||
        !slice.getOffsets().empty() ||
        sizes.sizeOf(slice, 0) != sizes.sizeOf(op, 0) ||
        sizes.sizeOf(slice, 1) * 2 != columns)
      return {};
    halves.push_back(slice);
  }
  if (std::optional<BlockScales> scales = BlockScales::of(op);
      scales && columns / 2 % scales->columns != 0)
    return {};
  auto start = [](SliceOp slice) { return slice.getStaticOffsets()[1]; };
  if (halves.size() != 2 ||
      start(halves[0]) + start(halves[1]) != columns / 2 ||
      start(halves[0]) * start(halves[1]) != 0)
    return {};
  return halves;
}

static void split(GroupedMmOp op, ArrayRef<SliceOp> halves) {
  Inheritance inheritance(op);
  ImplicitLocOpBuilder b(op.getLoc(), op);
  int64_t width = op.getType().getDimSize(1) / 2;
  for (SliceOp half : halves) {
    auto columnsOf = [&](Value tensor) {
      MixedSizes sizes = buildSizes(b, tensor);
      SmallVector<int64_t> offsets(sizes.size());
      // Block scales have fewer columns.
      int64_t own = tensorType(tensor).getShape().back();
      own = ShapedType::isStatic(own) ? own / 2 : width;
      sizes.back() = b.getIndexAttr(own);
      offsets.back() = half.getStaticOffsets()[1] == 0 ? 0 : own;
      return buildSlice(b, tensor, offsets, sizes);
    };
    Value rhs = columnsOf(op.getRhs());
    Value scale = op.getRhsScale() ? columnsOf(op.getRhsScale()) : Value();
    Value product = GroupedMmOp::create(
        b, op.getType().clone({op.getType().getDimSize(0), width}), op.getLhs(),
        rhs, op.getEnds(), op.getLhsScale(), scale, op.getTf32());
    half.replaceAllUsesWith(buildShapeCast(b, product, half.getType()));
  }
}

void raddle::splitGates(FunctionOpInterface function) {
  auto products = llvm::to_vector(function.front().getOps<GroupedMmOp>());
  if (products.empty())
    return;
  SizeAnalysis sizes(function);
  auto halves = llvm::map_to_vector(
      products, [&](GroupedMmOp op) { return findHalves(sizes, op); });
  for (auto [op, own] : llvm::zip_equal(products, halves))
    if (!own.empty() && !isPinned(op))
      split(op, own);
}
