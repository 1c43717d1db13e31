// `InferTypeOpInterface`. A draft of the op, whose result has only dynamic
// sizes, goes through the op's own verifier and shape rules.

#include "raddle/Dialect/Raddle/IR/RaddleOps.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/OwningOpRef.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace raddle;

namespace {

/// Gives the results of an op the sizes that its operands' types decide.
class StaticShapes : SizeQuery, public ShapeRules {
public:
  explicit StaticShapes(Operation *op) : ShapeRules(*this, op) {}

private:
  ExprContext &context() final { return exprs; }
  Exprs sizesOf(Value tensor) final {
    return Exprs(llvm::map_range(tensorType(tensor).getShape(), [&](int64_t n) {
      return ShapedType::isStatic(n) ? exprs.constant(n) : exprs.size("size");
    }));
  }
  Expr valueOf(OpFoldResult) final { return exprs.size("size"); }

  void check(Expr, Relation, Expr, const Twine &, Exprs) final {}
  void learn(Expr, Interval, int64_t) final {}
  void record(Value result, Exprs shape) final {
    result.setType(
        tensorType(result).clone(llvm::map_to_vector(shape, [&](Expr size) {
          return exprs.overflowed() || size.asConstant() < 0
                     ? ShapedType::kDynamic
                     : size.asConstant().value_or(ShapedType::kDynamic);
        })));
  }

  ExprContext exprs;
};

} // namespace

/// The types of the results of `draft`, with dynamic sizes. It is not verified
/// yet, but its operands are tensors.
static SmallVector<Type> outlineResults(Operation *draft) {
  Builder b(draft);
  RankedTensorType first = tensorType(draft->getOperand(0));
  int64_t rank = first.getRank();
  Type element = first.getElementType();
  auto typeOf = [](int64_t dims, Type of) -> Type {
    return RankedTensorType::get(
        SmallVector(std::max<int64_t>(dims, 0), ShapedType::kDynamic), of);
  };
  if (auto quantize = dyn_cast<QuantizeFp8RowwiseOp>(draft))
    return {typeOf(rank, b.getType<Float8E4M3FNType>()),
            typeOf(quantize.getBlockRows() ? rank : rank - 1, b.getF32Type())};
  auto countOf = [](DenseI64ArrayAttr list) { return list ? list.size() : 0; };
  TypeSwitch<Operation *>(draft)
      .Case([&](AddmmBsrOp) {
        rank = 2;
        element = getElementTypeOrSelf(draft->getOperands().back());
      })
      .Case([&](ProductOpInterface) {
        auto sdpa = dyn_cast<SdpaOp>(draft);
        if (isFp8(element) || (sdpa && sdpa.getLogSumExp()))
          element = b.getF32Type();
        else if (isa<GroupedMmOp>(draft) && element.isInteger())
          element = b.getI32Type();
      })
      .Case([&](WindowOp window) { rank += countOf(window.getShapeAttr()); })
      .Case([&](ReduceOp reduce) {
        rank -= reduce.getKeepdim() ? 0 : countOf(reduce.getDimsAttr());
        if (reduce.getKindAttr() &&
            (reduce.givesIndex() ||
             (element.isInteger(1) && (reduce.getKind() == ReduceKind::Sum ||
                                       reduce.getKind() == ReduceKind::Prod))))
          element = b.getI64Type();
      });
  return {typeOf(rank, element)};
}

template <typename Op>
static LogicalResult
inferTypes(Location loc, ValueRange operands, DictionaryAttr attributes,
           OpaqueProperties properties, SmallVectorImpl<Type> &types) {
  if (operands.empty() ||
      !llvm::all_of(operands.getTypes(), llvm::IsaPred<RankedTensorType>))
    return emitError(loc) << "'" << Op::getOperationName()
                          << "' op needs ranked tensors to infer its type";
  auto create = [&](TypeRange results) -> OwningOpRef<Operation *> {
    return Operation::create(
        loc, OperationName(Op::getOperationName(), loc.getContext()), results,
        operands, NamedAttrList(attributes), properties, /*successors=*/{},
        /*numRegions=*/std::is_same_v<Op, SdpaOp>);
  };
  OwningOpRef<Operation *> draft = create(outlineResults(*create({})));
  OperationName name = draft->getName();
  if (auto sdpa = dyn_cast<SdpaOp>(*draft)) {
    if (failed(OpTrait::impl::verifyOperandSizeAttr(
            sdpa, SdpaOp::getOperandSegmentSizeAttr())))
      return failure();
    // A builder adds the score function later, and no size depends on it.
    sdpa.getScoreInputsMutable().clear();
  }
  if (failed(name.verifyInvariants(*draft)))
    return failure();
  StaticShapes rules(*draft);
  cast<Op>(*draft).inferShapes(rules);
  llvm::append_range(types, draft->getResultTypes());
  return success();
}

// An op may state another type than the inferred one, and its verifier judges
// that. So there is nothing to refine.
#define INFER_TYPES_OF(Op)                                                     \
  LogicalResult Op::inferReturnTypes(                                          \
      MLIRContext *context, std::optional<Location> loc, ValueRange operands,  \
      DictionaryAttr attributes, OpaqueProperties properties, RegionRange,     \
      SmallVectorImpl<Type> &types) {                                          \
    return inferTypes<Op>(loc.value_or(UnknownLoc::get(context)), operands,    \
                          attributes, properties, types);                      \
  }                                                                            \
  LogicalResult Op::refineReturnTypes(                                         \
      MLIRContext *, std::optional<Location>, ValueRange, DictionaryAttr,      \
      OpaqueProperties, RegionRange, SmallVectorImpl<Type> &) {                \
    return success();                                                          \
  }

INFER_TYPES_OF(AddmmBsrOp)
INFER_TYPES_OF(BmmOp)
INFER_TYPES_OF(ConcatOp)
INFER_TYPES_OF(ConvOp)
INFER_TYPES_OF(Fp8RowwiseMmOp)
INFER_TYPES_OF(GatherOp)
INFER_TYPES_OF(GroupedMmOp)
INFER_TYPES_OF(MatmulOp)
INFER_TYPES_OF(QuantizeFp8RowwiseOp)
INFER_TYPES_OF(ReduceOp)
INFER_TYPES_OF(ScanOp)
INFER_TYPES_OF(ScatterOp)
INFER_TYPES_OF(SdpaOp)
INFER_TYPES_OF(SoftmaxOp)
INFER_TYPES_OF(TransposeOp)
INFER_TYPES_OF(WindowOp)
