// A structured op as a graph: its operands become views over its loops, and its
// body the same ops on tensors.

#include "Structured.h"

#include "raddle/Analysis/LinalgProducts.h"
#include "raddle/Dialect/Raddle/IR/Builders.h"
#include "raddle/Dialect/Raddle/IR/GraphTypes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace raddle;

using linalg::LinalgOp;

/// The loop that runs along each dimension of a tensor.
using Loops = SmallVector<int64_t>;
/// Stands for a dimension of size 1 that no loop runs along.
static constexpr int64_t kNoLoop = -1;

//===----------------------------------------------------------------------===//
// What converts
//===----------------------------------------------------------------------===//

static std::optional<Loops> loopsOf(LinalgOp op, OpOperand &operand) {
  Loops loops;
  for (auto [index, size] :
       llvm::zip_equal(op.getMatchingIndexingMap(&operand).getResults(),
                       op.getShape(&operand))) {
    auto loop = dyn_cast<AffineDimExpr>(index);
    if (loop && !llvm::is_contained(loops, loop.getPosition()))
      loops.push_back(loop.getPosition());
    else if (index == 0 && size == 1)
      loops.push_back(kNoLoop);
    else
      return std::nullopt;
  }
  return loops;
}

static bool roundsToNearest(arith::TruncFOp cast) {
  constexpr auto nearest = arith::RoundingMode::to_nearest_even;
  return cast.getRoundingmode().value_or(nearest) == nearest;
}

/// The number that the scalar `value` is, or that fills the tensor, or null.
static TypedAttr constantOf(Value value) {
  if (auto fill = value.getDefiningOp<linalg::FillOp>()) {
    TypedAttr number = constantOf(fill.value());
    return number && number.getType() == getElementTypeOrSelf(value) ? number
                                                                     : nullptr;
  }
  if (isa_and_present<tensor::SplatOp, tensor::ExtractOp, tensor::CastOp>(
          value.getDefiningOp()))
    return constantOf(value.getDefiningOp()->getOperand(0));
  // Front ends write f64 literals, and upstream folds only exact roundings.
  if (auto cast = value.getDefiningOp<arith::TruncFOp>()) {
    auto wide = dyn_cast_if_present<FloatAttr>(constantOf(cast.getIn()));
    auto type = dyn_cast<FloatType>(cast.getType());
    if (!wide || !type || isFp8(type) || !roundsToNearest(cast))
      return nullptr;
    APFloat number = wide.getValue();
    bool losesInfo = false;
    number.convert(type.getFloatSemantics(), APFloat::rmNearestTiesToEven,
                   &losesInfo);
    return FloatAttr::get(type, number);
  }
  Attribute constant;
  if (!matchPattern(value, m_Constant(&constant)))
    return nullptr;
  if (auto splat = dyn_cast<SplatElementsAttr>(constant))
    constant = splat.getSplatValue<Attribute>();
  return isa<IntegerAttr, FloatAttr>(constant) ? cast<TypedAttr>(constant)
                                               : nullptr;
}

/// The operand that `value` is an element of, or null.
static OpOperand *operandOf(LinalgOp op, Value value) {
  auto argument = dyn_cast<BlockArgument>(value);
  return argument && argument.getOwner() == op.getBlock()
             ? op.getMatchingOpOperand(argument)
             : nullptr;
}

static bool isNumber(Type type) {
  return isElementType(type) || type.isIndex();
}

/// Whether the op of a body means the same on tensors in a graph.
static bool isLiftable(Operation &op) {
  if (isa<linalg::IndexOp>(op))
    return true;
  if (op.getNumResults() != 1)
    return false;
  // A constant of another type is refused where it is used.
  if (constantOf(op.getResult(0)))
    return true;
  // Raddle's cast to e4m3 saturates, where upstream's gives NaN.
  if (auto cast = dyn_cast<arith::TruncFOp>(op); cast && !roundsToNearest(cast))
    return false;
  if (isa<Float8E4M3FNType>(op.getResult(0).getType()) &&
      !isa<arith::SelectOp, arith::BitcastOp>(op))
    return false;
  return isa_and_present<arith::ArithDialect, math::MathDialect>(
             op.getDialect()) &&
         op.hasTrait<OpTrait::Elementwise>() &&
         llvm::all_of(op.getOperandTypes(), isNumber) &&
         isNumber(op.getResult(0).getType());
}

static std::optional<ReduceKind> kindOf(Operation *combiner) {
  using namespace arith;
  using Kind = std::optional<ReduceKind>;
  if (combiner->getResult(0).getType().isInteger(1))
    return TypeSwitch<Operation *, Kind>(combiner)
        .Case([](OrIOp) { return ReduceKind::Any; })
        .Case([](AndIOp) { return ReduceKind::All; })
        .Default(std::nullopt);
  return TypeSwitch<Operation *, Kind>(combiner)
      .Case<AddFOp, AddIOp>([](auto) { return ReduceKind::Sum; })
      .Case<MulFOp, MulIOp>([](auto) { return ReduceKind::Prod; })
      .Case<MaximumFOp, MaxSIOp>([](auto) { return ReduceKind::Max; })
      .Case<MinimumFOp, MinSIOp>([](auto) { return ReduceKind::Min; })
      .Default(std::nullopt);
}

/// Whether the output `init` is indexed by the parallel loops, and is combined
/// as Raddle can.
static bool isKnownOutput(LinalgOp op, OpOperand &init) {
  Loops loops = *loopsOf(op, init);
  for (auto [loop, kind] : llvm::enumerate(op.getIteratorTypesArray()))
    if (llvm::is_contained(loops, static_cast<int64_t>(loop)) !=
        (kind == utils::IteratorType::parallel))
      return false;
  if (op.getNumReductionLoops() == 0)
    return true;
  Operation *combiner = findCombiner(op, init);
  return combiner && kindOf(combiner) &&
         !isFp8(getElementTypeOrSelf(init.get()));
}

static bool isKnown(LinalgOp op) {
  if (op->getNumResults() == 0 ||
      !llvm::all_of(op.getBlock()->without_terminator(), isLiftable))
    return false;
  for (OpOperand &operand : op->getOpOperands()) {
    Type type = operand.get().getType();
    if (!(isGraphTensor(type) || type.isIntOrIndexOrFloat()) ||
        !loopsOf(op, operand))
      return false;
  }
  for (OpOperand *operand : op.getOpOperandsMatchingBBargs())
    if (op.payloadUsesValueFromOperand(operand) &&
        operand->get().getDefiningOp<tensor::EmptyOp>())
      return false;
  return llvm::all_of(op.getDpsInitsMutable(),
                      [&](OpOperand &init) { return isKnownOutput(op, init); });
}

/// Whether `op` only gives other linalg ops their initial value. Those that
/// convert look through it, and the others keep it.
static bool isInitialFill(Operation *op) {
  auto fill = dyn_cast<linalg::FillOp>(op);
  return fill && fill->getNumResults() == 1 &&
         fill.value().getType() == getElementTypeOrSelf(fill.output()) &&
         llvm::all_of(op->getUses(), [](OpOperand &use) {
           auto user = dyn_cast<LinalgOp>(use.getOwner());
           return user && user.isDpsInit(&use);
         });
}

//===----------------------------------------------------------------------===//
// The conversion
//===----------------------------------------------------------------------===//

namespace {

class Converter {
public:
  Converter(LinalgOp op, PatternRewriter &rewriter);

  Value buildElementwise(OpOperand &init);
  Value buildReduction(OpOperand &init);
  Value buildContraction(LinalgProduct product);

private:
  MixedSizes sizesOf(ArrayRef<int64_t> loops);
  Value view(Value tensor, const Loops &from, const Loops &to);
  Value splat(Value scalar, const Loops &loops);
  Value read(OpOperand &operand, const Loops &loops);
  Value lift(Value scalar, const Loops &loops);
  Value liftOp(Operation *scalarOp, const Loops &loops);
  Value combine(Value reduced, const Loops &loops, OpOperand &init);

  LinalgOp op;
  ImplicitLocOpBuilder b;
  MixedSizes loopSizes;
  /// The loops in the order of the operand that has most of them.
  Loops space;
  /// Each scalar of the body is needed over one list of loops only.
  DenseMap<Value, Value> lifted;
};

} // namespace

/// A size of `tensor` that does not keep an unread destination alive.
static OpFoldResult buildSize(ImplicitLocOpBuilder &b, Value tensor,
                              int64_t dim) {
  if (auto fill = tensor.getDefiningOp<linalg::FillOp>())
    return buildSize(b, fill.output(), dim);
  if (auto empty = tensor.getDefiningOp<tensor::EmptyOp>())
    return empty.getMixedSizes()[dim];
  return tensor::getMixedSize(b, b.getLoc(), tensor, dim);
}

Converter::Converter(LinalgOp op, PatternRewriter &rewriter)
    : op(op), b(op.getLoc(), op, rewriter.getListener()),
      loopSizes(op.getNumLoops()) {
  for (bool wantsStatic : {true, false})
    for (OpOperand &operand : op->getOpOperands())
      for (auto [dim, loop] : llvm::enumerate(Loops(*loopsOf(op, operand))))
        if (loop != kNoLoop && !loopSizes[loop] &&
            ShapedType::isStatic(op.getShape(&operand)[dim]) == wantsStatic)
          loopSizes[loop] =
              buildSize(b, operand.get(), static_cast<int64_t>(dim));

  // Where all loops are parallel, the output wins a tie.
  space = llvm::to_vector(llvm::seq<int64_t>(op.getNumLoops()));
  for (OpOperand &operand : op->getOpOperands()) {
    Loops loops = *loopsOf(op, operand);
    llvm::erase(loops, kNoLoop);
    if (loops.size() == space.size())
      space = loops;
  }
}

MixedSizes Converter::sizesOf(ArrayRef<int64_t> loops) {
  return llvm::map_to_vector(loops, [&](int64_t loop) -> OpFoldResult {
    return loop == kNoLoop ? b.getIndexAttr(1) : loopSizes[loop];
  });
}

/// `tensor`, which runs along `from`, as one that runs along `to`.
Value Converter::view(Value tensor, const Loops &from, const Loops &to) {
  SmallVector<Value> unused;
  tensor = buildShapeCast(
      b, tensor,
      typeOfSizes(sizesOf(from), getElementTypeOrSelf(tensor), unused));
  Loops current = from;
  auto reshape = [&](const Loops &loops) {
    if (loops != current)
      tensor = buildReshape(b, tensor, sizesOf(current = loops));
  };
  Loops own = from;
  llvm::erase(own, kNoLoop);
  Loops padded, ordered, permutation;
  for (int64_t loop : to) {
    auto *found = llvm::find(own, loop);
    padded.push_back(found == own.end() ? kNoLoop : loop);
    if (found == own.end())
      continue;
    ordered.push_back(loop);
    permutation.push_back(found - own.begin());
  }
  if (ordered != own) {
    reshape(own);
    tensor = TransposeOp::create(b, tensor, permutation);
    current = ordered;
  }
  if (padded == to) {
    reshape(to);
    return tensor;
  }
  // A broadcast adds leading dimensions by itself.
  if (padded != current)
    reshape(Loops(ArrayRef(padded).drop_while(
        [](int64_t loop) { return loop == kNoLoop; })));
  return buildBroadcast(b, tensor, sizesOf(to));
}

/// Graphs have no tensors of `index`, so those are i64.
Value Converter::splat(Value scalar, const Loops &loops) {
  bool isIndex = scalar.getType().isIndex();
  if (TypedAttr number = constantOf(scalar)) {
    if (isIndex)
      number = b.getI64IntegerAttr(cast<IntegerAttr>(number).getInt());
    return buildSplat(b, number, sizesOf(loops));
  }
  if (auto extract = scalar.getDefiningOp<tensor::ExtractOp>();
      extract && extract.getIndices().empty() &&
      isGraphTensor(extract.getTensor().getType()))
    return view(extract.getTensor(), {}, loops);
  if (isIndex)
    scalar = arith::IndexCastOp::create(b, b.getI64Type(), scalar);
  return buildSplat(b, scalar, sizesOf(loops));
}

Value Converter::read(OpOperand &operand, const Loops &loops) {
  Value value = operand.get();
  if (auto fill = value.getDefiningOp<linalg::FillOp>();
      fill && fill.value().getType() == getElementTypeOrSelf(value))
    value = fill.value();
  if (!isa<TensorType>(value.getType()))
    return splat(value, loops);
  return view(value, *loopsOf(op, operand), loops);
}

/// The values that `scalar` takes in the body, as a tensor along `loops`.
Value Converter::lift(Value scalar, const Loops &loops) {
  if (Value known = lifted.lookup(scalar))
    return known;
  Value tensor;
  if (OpOperand *operand = operandOf(op, scalar))
    tensor = read(*operand, loops);
  else if (scalar.getParentBlock() != op.getBlock() || constantOf(scalar))
    tensor = splat(scalar, loops);
  else
    tensor = liftOp(scalar.getDefiningOp(), loops);
  return lifted[scalar] = tensor;
}

Value Converter::liftOp(Operation *scalarOp, const Loops &loops) {
  Type element = scalarOp->getResult(0).getType();
  SmallVector<Value> dynamicSizes;
  RankedTensorType type =
      typeOfSizes(sizesOf(loops), element.isIndex() ? b.getI64Type() : element,
                  dynamicSizes);
  if (auto index = dyn_cast<linalg::IndexOp>(scalarOp))
    return IotaOp::create(
        b, type, dynamicSizes,
        llvm::find(loops, static_cast<int64_t>(index.getDim())) -
            loops.begin());

  auto operands = llvm::map_to_vector(
      scalarOp->getOperands(), [&](Value value) { return lift(value, loops); });
  if (isa<arith::IndexCastOp, arith::IndexCastUIOp>(scalarOp)) {
    if (operands[0].getType() == type)
      return operands[0];
    if (!element.isIndex())
      return arith::TruncIOp::create(b, type, operands[0]);
    if (isa<arith::IndexCastOp>(scalarOp))
      return arith::ExtSIOp::create(b, type, operands[0]);
    return arith::ExtUIOp::create(b, type, operands[0]);
  }
  // The body of a named op has no place in the source.
  Location loc = isa<linalg::GenericOp>(op) ? scalarOp->getLoc() : b.getLoc();
  return b
      .create(loc, scalarOp->getName().getIdentifier(), operands, type,
              scalarOp->getAttrDictionary().getValue())
      ->getResult(0);
}

Value Converter::buildElementwise(OpOperand &init) {
  Value yielded = op.getMatchingYieldValue(&init)->get();
  return view(lift(yielded, space), space, *loopsOf(op, init));
}

/// Whether reducing with `kind` from `number` is the same as from nothing.
static bool isIdentity(ReduceKind kind, TypedAttr number) {
  if (!number)
    return false;
  auto real = dyn_cast<FloatAttr>(number);
  APInt bits = real ? APInt() : cast<IntegerAttr>(number).getValue();
  switch (kind) {
  case ReduceKind::Sum:
  case ReduceKind::Any:
    return real ? real.getValue().isZero() : bits.isZero();
  case ReduceKind::Max:
    return real ? real.getValue().isNegInfinity() : bits.isMinSignedValue();
  case ReduceKind::Min:
    return real ? real.getValue().isPosInfinity() : bits.isMaxSignedValue();
  default:
    return real ? real.getValue().isExactlyValue(1) : bits.isOne();
  }
}

/// `reduced`, which runs along `loops`, joined with the initial value.
Value Converter::combine(Value reduced, const Loops &loops, OpOperand &init) {
  Loops output = *loopsOf(op, init);
  reduced = view(reduced, loops, output);
  Operation *combiner = findCombiner(op, init);
  if (isIdentity(*kindOf(combiner), constantOf(init.get())))
    return reduced;
  return b
      .create(b.getLoc(), combiner->getName().getIdentifier(),
              {reduced, read(init, output)}, reduced.getType())
      ->getResult(0);
}

Value Converter::buildReduction(OpOperand &init) {
  Operation *combiner = findCombiner(op, init);
  Value term =
      combiner->getOperand(operandOf(op, combiner->getOperand(0)) == &init);
  Value input = lift(term, space);
  Loops output = *loopsOf(op, init);
  Loops kept, dims;
  bool mayBeEmpty = false;
  for (auto [dim, loop] : llvm::enumerate(space)) {
    if (llvm::is_contained(output, loop)) {
      kept.push_back(loop);
      continue;
    }
    dims.push_back(static_cast<int64_t>(dim));
    mayBeEmpty |= tensorType(input).getDimSize(dim) < 1;
  }
  auto reduce = ReduceOp::create(b, *kindOf(combiner), input, dims);
  reduce.setAllowEmpty(mayBeEmpty && reduce.givesExtreme());
  return combine(reduce, kept, init);
}

/// The factors as Raddle's product takes them: before exact widening, if they
/// then have one type.
static std::pair<Value, Value> narrowFactors(const LinalgProduct &product) {
  auto narrow = [](Value value) {
    while (auto cast = value.getDefiningOp<arith::ExtFOp>())
      value = cast.getIn();
    return value;
  };
  Value lhs = narrow(product.lhs.value);
  Value rhs = narrow(product.rhs.value);
  if (lhs.getType() == rhs.getType())
    return {lhs, rhs};
  return {product.lhs.value, product.rhs.value};
}

Value Converter::buildContraction(LinalgProduct product) {
  OpOperand &init = *op.getDpsInitOperand(0);
  Loops output = *loopsOf(op, init);
  llvm::erase(output, kNoLoop);
  auto has = [&](const LinalgProduct::Factor &factor, int64_t loop) {
    return llvm::is_contained(*loopsOf(op, *factor.operand), loop);
  };
  // The result's columns should come from the right.
  if (!output.empty() && !has(product.rhs, output.back()))
    std::swap(product.lhs, product.rhs);

  Loops batch, rows, columns, inner;
  for (int64_t loop : output) {
    if (!has(product.rhs, loop))
      rows.push_back(loop);
    else
      (has(product.lhs, loop) ? batch : columns).push_back(loop);
  }
  for (int64_t loop : space)
    if (!llvm::is_contained(output, loop))
      inner.push_back(loop);

  auto join = [](auto... lists) {
    return llvm::to_vector(llvm::concat<int64_t>(lists...));
  };
  // Each of the last two groups of loops becomes one dimension.
  auto matrices = [&](Value factor, const Loops &first, const Loops &second,
                      bool keepsFirst) {
    Value tensor = lift(factor, join(batch, first, second));
    if ((keepsFirst || first.size() == 1) && second.size() == 1)
      return tensor;
    MixedSizes sizes = sizesOf(keepsFirst ? first : batch);
    if (!keepsFirst)
      sizes.push_back(buildProduct(b, sizesOf(first)));
    sizes.push_back(buildProduct(b, sizesOf(second)));
    return buildReshape(b, tensor, sizes);
  };
  auto [left, right] = narrowFactors(product);
  Value lhs = matrices(left, rows, inner, /*keepsFirst=*/batch.empty());
  Value rhs = matrices(right, inner, columns, /*keepsFirst=*/false);
  SmallVector<int64_t> shape(tensorType(lhs).getShape());
  shape.back() = tensorType(rhs).getShape().back();
  auto type = RankedTensorType::get(shape, getElementTypeOrSelf(init.get()));
  Value result = batch.empty() ? Value(MatmulOp::create(b, type, lhs, rhs))
                               : Value(BmmOp::create(b, type, lhs, rhs));
  Loops loops = join(batch, rows, columns);
  if (columns.size() != 1 || (!batch.empty() && rows.size() != 1))
    result = buildReshape(b, result, sizesOf(loops));
  return combine(result, loops, init);
}

static bool hasProductTypes(LinalgOp op, const LinalgProduct &product) {
  Type from = narrowFactors(product).first.getType();
  Type to = getElementTypeOrSelf(op->getResult(0));
  return from.isFloat() && (to == from || to.isF32() || isFp8(from));
}

LogicalResult raddle::convertStructured(LinalgOp op,
                                        PatternRewriter &rewriter) {
  if (isInitialFill(op) || !isKnown(op))
    return failure();
  std::optional<LinalgProduct> product = matchProduct(op);
  if (product && !hasProductTypes(op, *product))
    return failure();

  Converter converter(op, rewriter);
  ImplicitLocOpBuilder b(op.getLoc(), op, rewriter.getListener());
  SmallVector<Value> results;
  for (OpOperand &init : op.getDpsInitsMutable()) {
    Value result;
    if (product)
      result = converter.buildContraction(*product);
    else if (op.getNumReductionLoops() != 0)
      result = converter.buildReduction(init);
    else
      result = converter.buildElementwise(init);
    results.push_back(buildShapeCast(b, result, init.get().getType()));
  }
  rewriter.replaceOp(op, results);
  return success();
}
