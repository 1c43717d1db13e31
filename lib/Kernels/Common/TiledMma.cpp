#include "TiledMma.h"

#include "raddle/Kernels/Registry.h"

using namespace mlir;
using namespace raddle;

StringRef raddle::whyNoTensorCores(Operation *product, SizeAnalysis &sizes) {
  Value lhs = factorsOf(product).front();
  if (tensorType(lhs).getElementType().isF32() &&
      !cast<ProductOpInterface>(product).allowsTf32())
    return "its operands are f32, and tf32 is not allowed";
  auto isSmall = [](Expr side) {
    return side.range().upper < tile::kMmaGranule[kRows];
  };
  if (familyOfRoot(product) == Family::BlockSparse &&
      llvm::any_of(llvm::drop_begin(sizes.sizesOf(lhs)), isSmall))
    return "a side of its blocks is under 16";
  return "";
}

TiledMma TiledMma::of(Problem &problem, Point warps) {
  Operation *root = problem.root();
  Type element = tensorType(factorsOf(root).front()).getElementType();
  if (isa<MxMmOp>(root))
    element = BFloat16Type::get(root->getContext());
  bool usesTensorCores = whyNoTensorCores(root, problem.sizes).empty();
  return {usesTensorCores ? element : Float32Type::get(root->getContext()),
          usesTensorCores, warps};
}

Point TiledMma::granule() const {
  Point warp = usesTensorCores ? tile::kMmaGranule : tile::kFmaGranule;
  return {warp[kRows] * warps[kRows], warp[kCols] * warps[kCols]};
}

int64_t TiledMma::stepK() const {
  return usesTensorCores ? tile::mmaK(element) : tile::kFmaK;
}

tile::MmaLayouts TiledMma::layouts(Point shape) const {
  return usesTensorCores ? tile::mmaLayouts(element, shape, warps)
                         : tile::fmaLayouts(element.getContext(), shape, warps);
}

Val TiledMma::zeros(TileBuilder &b, Point shape) const {
  return b.broadcast(b.constant(b.getZeroAttr(tile::sumTypeOf(element))),
                     layouts(shape).accumulator);
}

Val TiledMma::readLhs(Val shared, Point shape, Val from) const {
  return shared.b->read(shared, from.like(0), from, layouts(shape).lhs);
}

Val TiledMma::readRhs(Val shared, Point shape, Val from) const {
  return shared.b->read(shared, from, from.like(0), layouts(shape).rhs);
}

Val TiledMma::multiply(Val lhs, Val rhs, Val accumulator) const {
  TileBuilder &b = *lhs.b;
  // An MMA can mix e4m3 and e5m2 operands.
  if (!isFp8(element)) {
    lhs = b.convert(lhs, element);
    rhs = b.convert(rhs, element);
  }
  if (usesTensorCores)
    return b.wrap(
        tile::MmaOp::create(b, lhs.value, rhs.value, accumulator.value));
  return b.wrap(
      tile::FmaOp::create(b, lhs.value, rhs.value, accumulator.value));
}

Val TiledMma::multiplyShared(Val lhs, Val rhs, Val accumulator) const {
  TileBuilder &b = *lhs.b;
  Point shape = accumulator.shape();
  int64_t total = cast<tile::SharedType>(lhs.value.getType()).getCols();
  auto step = [&](Val from, Vals carried) -> Vals {
    Val left = readLhs(lhs, shape, from);
    return {multiply(left, readRhs(rhs, shape, from), carried[0])};
  };
  Vals carried = {accumulator};
  // Unrolled, thousands of FMAs would only slow the compiler.
  if (!usesTensorCores) {
    Vals range = {b.index(0), b.index(total), b.index(stepK())};
    return b.loop(range[0], range[1], range[2], carried, step)[0];
  }
  for (int64_t from = 0; from < total; from += stepK())
    carried = step(b.index(from), carried);
  return carried[0];
}
