// Of the GEMMs of integers and of f64, only those from i8 to i32 have a kernel.
// Small integers are exact in f16, and their sums in f32 up to 2^24, so tensor
// cores can multiply them one chunk of K at a time.

#include "../PassDetail.h"
#include "Steps.h"

#include "raddle/Analysis/Constants.h"
#include "raddle/Analysis/IndexMaps.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace raddle;

bool raddle::isWideProduct(Operation *op) {
  if (!isa<MatmulOp, BmmOp>(op))
    return false;
  Type element = getElementTypeOrSelf(op->getResult(0));
  bool isNative = element.isInteger(32) &&
                  getElementTypeOrSelf(op->getOperand(0)).isInteger(8);
  return (element.isInteger() && !isNative) || element.isF64();
}

/// A magnitude that no element of an integer tensor exceeds.
static double boundOf(Value tensor, int depth = 8) {
  auto rangeOf = [](Value value) {
    return std::ldexp(
        1, static_cast<int>(tensorType(value).getElementTypeBitWidth()) - 1);
  };
  tensor = stripViews(tensor);
  Operation *op = tensor.getDefiningOp();
  double bound = rangeOf(tensor);
  if (auto number = dyn_cast_if_present<IntegerAttr>(uniformValueOf(tensor)))
    return std::abs(static_cast<double>(number.getValue().getSExtValue()));
  if (!op || depth == 0)
    return bound;
  auto operand = [&](unsigned number) {
    return boundOf(op->getOperand(number), depth - 1);
  };
  if (isa<arith::ExtUIOp>(op))
    return 2 * rangeOf(op->getOperand(0));
  if (isa<arith::ExtSIOp>(op) || isZeroPad(op))
    return operand(0);
  return isa<arith::AddIOp, arith::SubIOp>(op)
             ? std::min(bound, operand(0) + operand(1))
             : bound;
}

namespace {

class Expansion {
public:
  explicit Expansion(Operation *op)
      : b(op->getLoc(), op), lhs(op->getOperand(0)), rhs(op->getOperand(1)),
        type(tensorType(op->getResult(0))), isBatched(isa<BmmOp>(op)) {}

  Value build() {
    constexpr double kExactInHalf = 2048;
    constexpr double kLeastPiece = 64;
    double left =
        type.getElementType().isF64() ? INFINITY : std::max(boundOf(lhs), 1.0);
    double right =
        type.getElementType().isF64() ? INFINITY : std::max(boundOf(rhs), 1.0);
    double piece = 0x1p24 / (left * right);
    Value result =
        std::max(left, right) <= kExactInHalf && piece >= kLeastPiece
            ? multiplyHalves(llvm::bit_floor(static_cast<uint64_t>(piece)))
            : sumProducts();
    return buildShapeCast(b, result, type);
  }

private:
  /// `tensor` with `sizes` in place of its dimension `fromLast`.
  Value split(Value tensor, size_t fromLast, ArrayRef<OpFoldResult> sizes) {
    MixedSizes all = buildSizes(b, tensor);
    all.insert(all.erase(all.end() - fromLast), sizes.begin(), sizes.end());
    return buildReshape(b, tensor, all);
  }

  Value sumProducts() {
    MixedSizes all = buildSizes(b, lhs);
    MixedSizes own = buildSizes(b, rhs);
    OpFoldResult one = b.getIndexAttr(1);
    Value left = split(lhs, 1, {all.back(), one});
    Value right = isBatched ? split(rhs, 2, {one, own.end()[-2]}) : rhs;
    all.push_back(own.back());
    auto spread = [&](Value tensor) {
      return buildBroadcast(b, buildCast(b, tensor, type.getElementType()),
                            all);
    };
    left = spread(left);
    return ReduceOp::create(
        b, ReduceKind::Sum,
        buildCombined(b, ReduceKind::Prod, left, spread(right)),
        std::ssize(all) - 2);
  }

  template <typename ProductOp>
  Value multiply(Value left, Value right) {
    auto asHalves = [&](Value tensor) {
      return arith::SIToFPOp::create(
          b, tensorType(tensor).clone(b.getF16Type()), tensor);
    };
    SmallVector<int64_t> shape(tensorType(left).getShape());
    shape.back() = tensorType(right).getShape().back();
    left = asHalves(left);
    Value sums = ProductOp::create(
        b, RankedTensorType::get(shape, b.getF32Type()), left, asHalves(right));
    sums = arith::FPToSIOp::create(b, tensorType(sums).clone(b.getI32Type()),
                                   sums);
    return buildCast(b, sums, type.getElementType());
  }

  /// The chunks of K, along `dim` of `tensor`, as a first dimension.
  Value cut(Value tensor, int64_t dim, OpFoldResult count, int64_t piece) {
    MixedSizes sizes = buildSizes(b, tensor);
    sizes[dim] = buildProduct(b, {count, b.getIndexAttr(piece)});
    tensor = buildPad(b, tensor, SmallVector<int64_t>(sizes.size()), sizes,
                      b.getZeroAttr(getElementTypeOrSelf(tensor)));
    tensor = split(tensor, sizes.size() - dim, {count, b.getIndexAttr(piece)});
    auto order = llvm::to_vector(llvm::seq(std::ssize(sizes) + 1));
    std::rotate(order.begin(), order.begin() + dim, order.begin() + dim + 1);
    return TransposeOp::create(b, tensor, order);
  }

  Value multiplyHalves(int64_t piece) {
    MixedSizes sizes = buildSizes(b, lhs);
    OpFoldResult depth = sizes.pop_back_val();
    if (getConstantIntValue(depth).value_or(piece + 1) <= piece)
      return isBatched ? multiply<BmmOp>(lhs, rhs)
                       : multiply<MatmulOp>(lhs, rhs);
    Value rows =
        isBatched ? lhs : buildReshape(b, lhs, {buildProduct(b, sizes), depth});
    int64_t rank = tensorType(rows).getRank();
    OpFoldResult count = buildCeilDiv(b, depth, b.getIndexAttr(piece));
    Value left = cut(rows, rank - 1, count, piece);
    Value pieces = multiply<BmmOp>(left, cut(rhs, rank - 2, count, piece));
    sizes.push_back(buildSizes(b, rhs).back());
    return buildReshape(
        b, ReduceOp::create(b, ReduceKind::Sum, pieces, int64_t{0}), sizes);
  }

  ImplicitLocOpBuilder b;
  Value lhs, rhs;
  RankedTensorType type;
  bool isBatched;
};

} // namespace

void raddle::expandWideProducts(FunctionOpInterface function) {
  for (Operation &op : function.front()) {
    if (!isWideProduct(&op) || op.use_empty())
      continue;
    Inheritance inheritance(&op);
    op.getResult(0).replaceAllUsesWith(Expansion(&op).build());
  }
}
