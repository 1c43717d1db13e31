#include "Lowerings.h"

#include "raddle/Conversion/RaddleToLinalg/Scalars.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

#include <cmath>

using namespace mlir;
using namespace mlir::arith;
using namespace raddle;
using namespace raddle::scalars;
using namespace raddle::to_linalg;

static Value buildIdentity(LinalgBuilder &b, ReduceKind kind, Type type) {
  return ConstantOp::create(b, identityOf(kind, type));
}

static Value buildStep(ImplicitLocOpBuilder &b, ReduceKind kind, Value term,
                       Value total) {
  if (!total.getType().isInteger(1))
    return buildCombined(b, kind, term, total);
  return kind == ReduceKind::Max ? Value(OrIOp::create(b, term, total))
                                 : AndIOp::create(b, term, total);
}

namespace {

/// Reduces one tensor over `dims`, in the type `total`. A reduced tensor is
/// returned with the indices that read it in the loops over the input.
class Reducer {
public:
  Reducer(LinalgBuilder &b, Value input, ArrayRef<int64_t> dims, Type total)
      : b(b), input(b.leading(input)), sizes(buildSizes(b, input)),
        total(total) {
    for (auto [dim, loop, size] : llvm::enumerate(this->input.indices, sizes)) {
      if (llvm::is_contained(dims, static_cast<int64_t>(dim))) {
        reducedDims.push_back(static_cast<int64_t>(dim));
        continue;
      }
      keptLoops.push_back(loop);
      keptSizes.push_back(size);
    }
  }

  /// The sum, product, maximum or minimum.
  Access fold(ReduceKind kind) { return fold(kind, input.tensor); }

  /// Likewise for what `term` makes of each element and of `others`.
  Access fold(ReduceKind kind, ArrayRef<Access> others,
              LinalgBuilder::Body term) {
    SmallVector<Access> inputs{input};
    llvm::append_range(inputs, others);
    return fold(kind, b.map(sizes, total, inputs, [&](Values elements) {
      elements[0] = convert(b, elements[0], total);
      return term(elements);
    }));
  }

  /// How many elements each result stands for.
  Value count() { return b.indexAsFloat(b.indexValue(reducedCount()), total); }

  Access squaredDeviations() {
    Value n = count();
    Value means =
        b.map(keptSizes, total, b.leading(fold(ReduceKind::Sum).tensor),
              [&](ValueRange sum) { return DivFOp::create(b, sum[0], n); });
    return fold(ReduceKind::Sum, Access{means, keptLoops},
                [&](ValueRange terms) {
                  Value deviation = SubFOp::create(b, terms[0], terms[1]);
                  return MulFOp::create(b, deviation, deviation);
                });
  }

  /// Ties go by position, so the order of the loops does not matter.
  Access argExtreme(bool ofMax) {
    if (reducedDims.size() != 1)
      return {flattened().argExtreme(ofMax).tensor, keptLoops};
    Access best = start(
        buildIdentity(b, ofMax ? ReduceKind::Max : ReduceKind::Min, total));
    Access where = start(buildInt(b, 0, b.getI64Type()));
    Values results = b.accumulate(
        sizes.size(), input, {best, where}, [&](ValueRange elements) {
          Value x = convert(b, elements[0], total);
          Value here = IndexCastOp::create(b, b.getI64Type(),
                                           b.loopIndex(reducedDims.front()));
          Value wins = beats(x, elements[1], ofMax);
          Value loses = beats(elements[1], x, ofMax);
          Value first = MinSIOp::create(b, here, elements[2]);
          first = SelectOp::create(b, loses, elements[2], first);
          return Values{SelectOp::create(b, wins, x, elements[1]),
                        SelectOp::create(b, wins, here, first)};
        });
    return {results[1], keptLoops};
  }

private:
  Access fold(ReduceKind kind, Value terms) {
    if (reducedDims.empty())
      return {b.converted(terms, total), keptLoops};
    Value init = start(buildIdentity(b, kind, total)).tensor;
    auto reduce = linalg::ReduceOp::create(
        b, terms, init, reducedDims,
        [&](OpBuilder &outer, Location loc, ValueRange elements) {
          ImplicitLocOpBuilder inner(loc, outer);
          Value next = buildStep(
              inner, kind, convert(inner, elements[0], total), elements[1]);
          // Once fused with a multiplication, it would look like a product.
          if (kind == ReduceKind::Sum && !b.isReference())
            next.getDefiningOp()->setAttr(RaddleDialect::kFlopsAttr,
                                          inner.getI64IntegerAttr(0));
          linalg::YieldOp::create(inner, next);
        });
    return {reduce.getResult(0), keptLoops};
  }

  Access start(Value identity) {
    return {b.fill(keptSizes, identity), keptLoops};
  }

  /// The same reduction, with what it reduces as one dimension at the end.
  Reducer flattened() {
    auto order =
        llvm::filter_to_vector(llvm::seq(std::ssize(sizes)), [&](int64_t dim) {
          return !llvm::is_contained(reducedDims, dim);
        });
    llvm::append_range(order, reducedDims);
    MixedSizes rows = keptSizes;
    rows.push_back(reducedCount());
    return {b, b.reshaped(buildPermuted(b, input.tensor, order), rows),
            std::ssize(keptSizes), total};
  }

  OpFoldResult reducedCount() {
    return buildProduct(b, llvm::map_to_vector(reducedDims, [&](int64_t dim) {
                          return sizes[dim];
                        }));
  }

  /// A NaN beats every number.
  Value beats(Value x, Value y, bool ofMax) {
    if (!total.isFloat())
      return CmpIOp::create(b, ofMax ? CmpIPredicate::sgt : CmpIPredicate::slt,
                            x, y);
    Value beyond = CmpFOp::create(
        b, ofMax ? CmpFPredicate::UGT : CmpFPredicate::ULT, x, y);
    return AndIOp::create(b, beyond,
                          CmpFOp::create(b, CmpFPredicate::ORD, y, y));
  }

  LinalgBuilder &b;
  Access input;
  MixedSizes sizes;
  Type total;
  SmallVector<int64_t> reducedDims;
  Indices keptLoops;
  MixedSizes keptSizes;
};

} // namespace

static Access buildTotals(Reducer &reducer, ReduceKind kind) {
  switch (kind) {
  case ReduceKind::Mean:
    return reducer.fold(ReduceKind::Sum);
  case ReduceKind::Any:
    return reducer.fold(ReduceKind::Max);
  case ReduceKind::All:
    return reducer.fold(ReduceKind::Min);
  case ReduceKind::ArgMax:
  case ReduceKind::ArgMin:
    return reducer.argExtreme(kind == ReduceKind::ArgMax);
  case ReduceKind::Var:
    return reducer.squaredDeviations();
  default:
    return reducer.fold(kind);
  }
}

/// What the totals are divided by; null for nothing.
static Value buildDivisor(LinalgBuilder &b, Reducer &reducer, ReduceOp op) {
  if (op.getKind() == ReduceKind::Mean)
    return reducer.count();
  if (op.getKind() != ReduceKind::Var)
    return nullptr;
  Value n = reducer.count();
  Value zero = buildFloat(b, 0, n.getType());
  Value freedom = b.createOrFold<SubFOp>(
      n, buildFloat(b, op.getCorrectionValue(), n.getType()));
  freedom = b.createOrFold<MaximumFOp>(freedom, zero);
  // No elements give NaN even with a negative correction.
  Value isEmpty = b.createOrFold<CmpFOp>(CmpFPredicate::OEQ, n, zero);
  return b.createOrFold<SelectOp>(isEmpty, zero, freedom);
}

static Type totalTypeOf(LinalgBuilder &b, ReduceOp op) {
  Type input = op.getInput().getType().getElementType();
  if (input.isFloat())
    return b.sumType(input);
  if (!op.givesIndex())
    return op.getType().getElementType();
  return input.isInteger(1) ? b.getI8Type() : input;
}

template <>
Value to_linalg::lower(LinalgBuilder &b, ReduceOp op, Sizes sizes) {
  Reducer reducer(b, op.getInput(), op.getDims(), totalTypeOf(b, op));
  Operation *before = op->getPrevNode();
  Access totals = buildTotals(reducer, op.getKind());
  // Without the hint it would come back as a reduction that may be split.
  for (Operation *part = op->getPrevNode(); part != before && op.getKeepdim();
       part = part->getPrevNode())
    if (auto loops = dyn_cast<linalg::LinalgOp>(part);
        loops && loops.getNumReductionLoops() != 0)
      part->setAttr(RaddleDialect::kKeepdimAttr, b.getUnitAttr());
  Value divisor = buildDivisor(b, reducer, op);
  Type element = op.getType().getElementType();
  if (!divisor && !op.getKeepdim())
    return b.converted(totals.tensor, element);
  return b.map(sizes, element,
               op.getKeepdim() ? totals : b.leading(totals.tensor),
               [&](ValueRange elements) {
                 Value total = elements[0];
                 if (divisor)
                   total = DivFOp::create(b, total, divisor);
                 return convert(b, total, element);
               });
}

template <>
Value to_linalg::lower(LinalgBuilder &b, ScanOp op, Sizes sizes) {
  Value terms = b.widened(op.getInput());
  Type type = tensorType(terms).getElementType();
  // Only -0 leaves every first term as it is.
  Value identity = type.isFloat() && op.getKind() == ReduceKind::Sum
                       ? buildFloat(b, -0.0, type)
                       : buildIdentity(b, op.getKind(), type);
  MixedSizes rows(sizes);
  rows.erase(rows.begin() + op.getDim());
  Values range = {b.indexValue(b.getIndexAttr(0)),
                  b.indexValue(sizes[op.getDim()]),
                  b.indexValue(b.getIndexAttr(1))};
  auto scanRow = [&](Values index, Value totals) {
    auto loop = scf::ForOp::create(b, range[0], range[1], range[2],
                                   ValueRange{totals, identity});
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToStart(loop.getBody());
    index.insert(index.begin() + op.getDim(), loop.getInductionVar());
    Value total = buildCombined(b, op.getKind(), loop.getRegionIterArg(1),
                                tensor::ExtractOp::create(b, terms, index));
    totals =
        tensor::InsertOp::create(b, total, loop.getRegionIterArg(0), index);
    scf::YieldOp::create(b, ValueRange{totals, total});
    return loop.getResult(0);
  };
  return b.converted(b.inOrder(rows, b.empty(sizes, type), scanRow),
                     op.getType().getElementType());
}

Value to_linalg::buildSoftmax(LinalgBuilder &b, Value input, int64_t dim,
                              bool zeroMaskedRows, Type element) {
  Type wide = b.sumType(element);
  MixedSizes sizes = buildSizes(b, input);
  Access max = Reducer(b, input, dim, wide).fold(ReduceKind::Max);
  Value powers =
      b.map(sizes, wide, {b.leading(input), max}, [&](ValueRange elements) {
        return math::ExpOp::create(
            b, SubFOp::create(b, b.widen(elements[0]), elements[1]));
      });
  Access sum = Reducer(b, powers, dim, wide).fold(ReduceKind::Sum);
  return b.map(
      sizes, element, {b.leading(powers), sum, max}, [&](ValueRange elements) {
        Value share = DivFOp::create(b, elements[0], elements[1]);
        if (zeroMaskedRows) {
          Value isMasked = CmpFOp::create(b, CmpFPredicate::OEQ, elements[2],
                                          buildFloat(b, -INFINITY, wide));
          share = SelectOp::create(b, isMasked, buildFloat(b, 0, wide), share);
        }
        return convert(b, share, element);
      });
}

template <>
Value to_linalg::lower(LinalgBuilder &b, SoftmaxOp op, Sizes) {
  return buildSoftmax(b, op.getInput(), op.getDimAttr().getInt(),
                      op.getZeroMaskedRows(), op.getType().getElementType());
}

template <>
Values to_linalg::lower(LinalgBuilder &b, QuantizeFp8RowwiseOp op,
                        Sizes sizes) {
  Type f32 = b.getF32Type();
  auto fp8 = cast<FloatType>(op.getQuantized().getType().getElementType());
  auto constant = [&](double value) { return buildFloat(b, value, f32); };
  double top = APFloat::getLargest(fp8.getFloatSemantics()).convertToDouble();

  Reducer reducer(b, op.getInput(), static_cast<int64_t>(sizes.size()) - 1,
                  f32);
  SmallVector<Access> inputs{
      reducer.fold(ReduceKind::Max, {}, [&](ValueRange terms) {
        Value magnitude = math::AbsFOp::create(b, terms[0]);
        return MaxNumFOp::create(b, magnitude, constant(0));
      })};
  if (Value bound = op.getBound())
    inputs.push_back({bound, Indices(tensorType(bound).getRank(),
                                     b.getAffineConstantExpr(0))});
  Value scale = b.map(sizes.drop_back(), f32, inputs, [&](ValueRange elements) {
    Value largest = elements[0];
    if (op.getBound())
      largest = MinimumFOp::create(b, largest, elements[1]);
    largest = MaximumFOp::create(b, largest, constant(1e-12));
    return DivFOp::create(b, largest, constant(top));
  });

  Value quantized =
      b.map(sizes, fp8, {b.leading(op.getInput()), b.leading(scale)},
            [&](ValueRange elements) {
              Value x = convert(b, elements[0], f32);
              x = DivFOp::create(b, x, elements[1]);
              x = MinimumFOp::create(b, x, constant(top));
              x = MaximumFOp::create(b, x, constant(-top));
              return TruncFOp::create(b, fp8, x);
            });
  return {quantized, scale};
}

Value to_linalg::buildLogSumExp(LinalgBuilder &b, Value input) {
  Type wide = tensorType(input).getElementType();
  MixedSizes sizes = buildSizes(b, input);
  int64_t dim = std::ssize(sizes) - 1;
  Access max = Reducer(b, input, dim, wide).fold(ReduceKind::Max);
  auto shiftOf = [&](Value greatest) -> Value {
    Value lowest = buildFloat(b, std::numeric_limits<float>::lowest(), wide);
    return MaximumFOp::create(b, greatest, lowest);
  };
  Value powers =
      b.map(sizes, wide, {b.leading(input), max}, [&](ValueRange elements) {
        return math::ExpOp::create(
            b, SubFOp::create(b, elements[0], shiftOf(elements[1])));
      });
  Access sum = Reducer(b, powers, dim, wide).fold(ReduceKind::Sum);
  sizes.back() = b.getIndexAttr(1);
  return b.map(sizes, wide, {sum, max}, [&](ValueRange elements) {
    Value logarithm = math::LogOp::create(b, elements[0]);
    return AddFOp::create(b, logarithm, shiftOf(elements[1]));
  });
}
