// A sum may add in any order, which is as if its terms were slightly off, and a
// function may be a few ulp off. A later rounding then goes the other way now
// and then, which disturbs the next one more, until kernels and reference round
// independently. The noise follows that drift, and stays ahead of it, so that a
// few runs also cross each threshold that the kernels may cross.

#include "Noise.h"

#include "raddle/Conversion/RaddleToLinalg/Scalars.h"
#include "raddle/Dialect/Raddle/IR/Builders.h"
#include "raddle/Dialect/Raddle/Transforms/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace raddle;

/// How many times the errors of kernels the noise is.
static constexpr double kLead = 4;

//===----------------------------------------------------------------------===//
// What kernels may do, as relative errors
//===----------------------------------------------------------------------===//

static constexpr double kF32Rounding = 0x1p-24;
static constexpr double kTf32Rounding = 0x1p-11;
/// Of a function or a reduction.
static constexpr double kFewRoundings = 4 * kF32Rounding;
/// Of an exponential whose argument was rounded.
static constexpr double kRoughExp = 0x1p-19;
/// Of a step of a sum of fp8 products in a tensor core.
static constexpr double kFp8Step = 0x1p-12;

static double roundingOf(Type element) {
  return std::ldexp(
      1, -static_cast<int>(cast<FloatType>(element).getFPMantissaWidth()));
}

/// Of the terms of a product's sums, if it has `terms` of them.
static double errorOfTerms(Operation *op, Value factor, int64_t terms) {
  constexpr double kTypicalTerms = 4096;
  double count =
      ShapedType::isStatic(terms) ? static_cast<double>(terms) : kTypicalTerms;
  Type element = getElementTypeOrSelf(factor);
  if (isFp8(element))
    return kFp8Step * (op->hasAttr("fast_accum") ? 1 + (count / 512) : 1);
  if (op->hasAttr("tf32"))
    return 2 * kTf32Rounding;
  // Tensor cores cut off once for 16 terms, so those errors do not cancel.
  return kF32Rounding * (std::sqrt(count) + (element.isF32() ? 0 : count / 16));
}

namespace {

struct Freedom {
  /// For the operands that are terms of sums, by their numbers.
  SmallVector<std::pair<unsigned, double>, 2> terms;
  double result = 0;
};

} // namespace

static Freedom freedomOfProduct(Operation *op, unsigned factor, int64_t terms) {
  double error = errorOfTerms(op, op->getOperand(factor), terms);
  // Where all terms have one sign, so have the errors of cutting off.
  return {{{factor, error}}, error};
}

static Freedom freedomOfAttention(SdpaOp op) {
  Type element = op.getValue().getType().getElementType();
  int64_t head = op.getQuery().getType().getShape().back();
  int64_t keys = op.getValue().getType().getShape().end()[-2];
  double sums = errorOfTerms(op, op.getValue(), keys) + kRoughExp;
  // A weight that is off is as good as a value that is.
  double weights =
      op.getF32Weights() || isFp8(element) ? 0 : roundingOf(element);
  return {{{0, errorOfTerms(op, op.getQuery(), head) + kFewRoundings},
           {2, sums + weights}},
          sums};
}

/// None if `op` does not round.
static std::optional<Freedom> freedomOf(Operation *op) {
  auto lastSize = [](Value tensor) {
    return tensorType(tensor).getShape().back();
  };
  auto ofReduction = [](auto reduction) -> std::optional<Freedom> {
    if (reduction.getKind() == ReduceKind::Max ||
        reduction.getKind() == ReduceKind::Min)
      return std::nullopt;
    return Freedom{{{0, kFewRoundings}}, 4 * kFewRoundings};
  };
  return TypeSwitch<Operation *, std::optional<Freedom>>(op)
      .Case<MatmulOp, BmmOp, Fp8RowwiseMmOp, GroupedMmOp, QuantizedMmOp>(
          [&](auto product) {
            return freedomOfProduct(op, 0, lastSize(product.getLhs()));
          })
      .Case([&](AddmmBsrOp product) {
        return freedomOfProduct(op,
                                product.getDenseMutable().getOperandNumber(),
                                product.getDense().getType().getDimSize(0));
      })
      .Case([&](ConvOp conv) {
        return freedomOfProduct(op, 0,
                                conv.getWeight().getType().getNumElements() /
                                    conv.getOutputChannels());
      })
      .Case(freedomOfAttention)
      .Case<ReduceOp, ScanOp>(ofReduction)
      .Case([](ScatterOp scatter) {
        return scatter.getAccumulate()
                   ? std::optional(Freedom{{{0, kFewRoundings}}, kFewRoundings})
                   : std::nullopt;
      })
      .Case([](SegmentSumOp) {
        return Freedom{{{0, kFewRoundings}}, kFewRoundings};
      })
      .Case<SoftmaxOp, math::ExpOp>([](auto) { return Freedom{{}, kRoughExp}; })
      .Case([](arith::DivFOp division) {
        bool isExact = division.getFastmath() == arith::FastMathFlags::none;
        return Freedom{{}, isExact ? 0 : kFewRoundings};
      })
      .Case<arith::AddFOp, arith::SubFOp, arith::MulFOp, arith::TruncFOp,
            math::FmaOp, math::SqrtOp>([](auto) { return Freedom(); })
      .Case<math::AbsFOp, math::CeilOp, math::ClampFOp, math::CopySignOp,
            math::FloorOp, math::RoundOp, math::RoundEvenOp, math::TruncOp>(
          [](auto) { return std::nullopt; })
      .Default([](Operation *other) {
        return isa<math::MathDialect>(other->getDialect())
                   ? std::optional(Freedom{{}, kFewRoundings})
                   : std::nullopt;
      });
}

/// The ops that the compiler takes for attention, whose roundings it may skip.
static FailureOr<DenseSet<Operation *>>
findPartsOfAttention(func::FuncOp function) {
  DenseSet<Operation *> parts;
  if (function.getOps<BmmOp>().empty())
    return parts;
  OwningOpRef<func::FuncOp> copy = function.clone();
  constexpr StringLiteral kNumber = "_number";
  SmallVector<Operation *> ops(llvm::make_pointer_range(function.front()));
  for (auto [number, op] : llvm::enumerate(copy->front()))
    op.setAttr(kNumber,
               Builder(&op).getIndexAttr(static_cast<int64_t>(number)));
  auto passes = PassManager::on<func::FuncOp>(function.getContext());
  passes.enableVerifier(false);
  passes.addPass(createRecognizeSdpa());
  if (failed(passes.run(*copy)))
    return failure();
  parts.insert_range(ops);
  for (Operation &op : copy->front())
    if (auto number = op.getAttrOfType<IntegerAttr>(kNumber))
      parts.erase(ops[number.getInt()]);
  return parts;
}

//===----------------------------------------------------------------------===//
// The noise
//===----------------------------------------------------------------------===//

/// Whether `value` is a tensor of floats up to f32.
static bool isNoisy(Value value) {
  Type element = getElementTypeOrSelf(value);
  return isa<RankedTensorType>(value.getType()) && element.isFloat() &&
         !element.isF64();
}

namespace {

class Disturber {
public:
  explicit Disturber(func::FuncOp random) : random(random) {}

  void visit(Operation *op, bool maySkipRounding) {
    double drift = 0;
    for (Value operand : op->getOperands())
      drift = std::max(drift, drifts.lookup(operand));
    SmallVector<Value> results(op->getResults());
    std::optional<Freedom> freedom = results.size() == 1 && isNoisy(results[0])
                                         ? freedomOf(op)
                                         : std::nullopt;
    if (freedom) {
      double rounding = roundingOf(getElementTypeOrSelf(results[0]));
      freedom->result = std::max({freedom->result, std::min(drift, rounding),
                                  maySkipRounding ? rounding : 0});
      drift = std::max(drift, freedom->result);
      for (auto [operand, error] : freedom->terms)
        drift = std::max(drift, error);
      if (drift > 0 && isNoisy(op->getOperand(0)))
        results = {disturb(op, *freedom)};
      // A share of drift / rounding of the elements moves by a whole step.
      drift = std::max(drift, std::sqrt(drift * rounding));
    }
    for (Value result : results)
      drifts[result] = drift;
  }

private:
  /// Lets `op` work in f32, and rounds its result after the noise.
  Value disturb(Operation *op, const Freedom &freedom) {
    ImplicitLocOpBuilder b(op->getLoc(), op);
    Value old = op->getResult(0);
    Type element = getElementTypeOrSelf(old);
    Values operands(op->getOperands());
    for (auto [number, error] : freedom.terms)
      operands[number] = jitter(b, operands[number], error,
                                getElementTypeOrSelf(operands[number]));
    for (Value &operand : llvm::make_filter_range(operands, isNoisy))
      operand = buildFloatCast(b, operand, b.getF32Type());
    Value wide = operands[0];
    if (!isa<arith::TruncFOp>(op)) {
      Operation *copy = b.clone(*op);
      copy->setOperands(operands);
      wide = copy->getResult(0);
      wide.setType(tensorType(old).clone(b.getF32Type()));
    }
    Value result =
        buildFloatCast(b, jitter(b, wide, freedom.result, element), element);
    old.replaceAllUsesWith(result);
    op->erase();
    return result;
  }

  /// `tensor` in f32 with relative noise, which makes nothing overflow `type`.
  Value jitter(ImplicitLocOpBuilder &b, Value tensor, double error, Type type) {
    Type f32 = b.getF32Type();
    tensor = buildFloatCast(b, tensor, f32);
    Value init = tensor::EmptyOp::create(b, buildSizes(b, tensor), f32);
    double largest =
        APFloat::getLargest(cast<FloatType>(type).getFloatSemantics())
            .convertToDouble();
    auto body = [&](OpBuilder &, Location, ValueRange elements) {
      Value x = elements[0];
      Value share =
          arith::MulFOp::create(b, func::CallOp::create(b, random).getResult(0),
                                scalars::buildFloat(b, kLead * error, f32));
      Value y = arith::AddFOp::create(b, x, arith::MulFOp::create(b, x, share));
      Value fits = arith::CmpFOp::create(b, arith::CmpFPredicate::OLE,
                                         math::AbsFOp::create(b, y),
                                         scalars::buildFloat(b, largest, f32));
      linalg::YieldOp::create(
          b, arith::SelectOp::create(b, fits, y, x).getResult());
    };
    int64_t rank = tensorType(tensor).getRank();
    return linalg::GenericOp::create(
               b, init.getType(), tensor, init,
               SmallVector<AffineMap>(2, b.getMultiDimIdentityMap(rank)),
               SmallVector<utils::IteratorType>(rank,
                                                utils::IteratorType::parallel),
               body)
        .getResult(0);
  }

  using Values = SmallVector<Value>;

  func::FuncOp random;
  /// By what share a kernel's elements of each value typically differ.
  DenseMap<Value, double> drifts;
};

} // namespace

LogicalResult reference::addNoise(func::FuncOp function, func::FuncOp random) {
  function.getContext()
      ->loadDialect<linalg::LinalgDialect, math::MathDialect>();
  IRRewriter rewriter(function.getContext());
  function.walk([&](Operation *op) {
    if (isa<QuantizeFp8RowwiseOp, MxMmOp>(op))
      expandComposite(rewriter, op);
  });
  FailureOr<DenseSet<Operation *>> attention = findPartsOfAttention(function);
  if (failed(attention))
    return failure();
  SmallVector<Operation *> ops;
  function.walk<WalkOrder::PreOrder>([&](Operation *op) {
    ops.push_back(op);
    return isa<SdpaOp>(op) ? WalkResult::skip() : WalkResult::advance();
  });
  Disturber disturber(random);
  for (Operation *op : ops)
    disturber.visit(op, attention->contains(op));
  return success();
}
