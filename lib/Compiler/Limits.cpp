#include "Limits.h"

#include "raddle/Dialect/Raddle/IR/RaddleOps.h"
#include "raddle/Outline/Passes.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/Support/MathExtras.h"

using namespace mlir;
using namespace raddle;

static constexpr int kMaxElementsLog2 = 48;
static constexpr size_t kMaxCallDepth = 256;
static constexpr size_t kMaxInlinedOps = 10'000'000;

static LogicalResult checkType(Value value) {
  auto type = dyn_cast<RankedTensorType>(value.getType());
  if (!type)
    return success();
  if (type.getRank() > kMaxRank)
    return emitError(value.getLoc())
           << "a tensor has " << type.getRank()
           << " dimensions, but the limit is " << kMaxRank;
  uint64_t elements = 1;
  for (int64_t size : type.getShape())
    if (ShapedType::isStatic(size))
      elements = llvm::SaturatingMultiply<uint64_t>(elements, size);
  if (elements > uint64_t{1} << kMaxElementsLog2)
    return emitError(value.getLoc())
           << type << " has more than 2^" << kMaxElementsLog2 << " elements";
  return success();
}

namespace {

/// What a function comes to with its calls inlined.
struct Extent {
  size_t ops = 0;
  size_t depth = 0;
};

class LimitChecker {
public:
  explicit LimitChecker(bool wantsGraphs) : wantsGraphs(wantsGraphs) {}

  FailureOr<Extent> check(func::FuncOp function) {
    if (auto known = extents.find(function); known != extents.end())
      return known->second;
    if (!active.insert(function).second) {
      if (!wantsGraphs)
        return Extent();
      return function.emitOpError("is recursive, which a graph must not be");
    }
    for (Value argument : function.getArguments())
      if (wantsGraphs && failed(checkType(argument)))
        return failure();
    Extent extent;
    if (function
            .walk([&](Operation *op) { return WalkResult(add(op, extent)); })
            .wasInterrupted())
      return failure();
    active.erase(function);
    return extents[function] = extent;
  }

private:
  LogicalResult add(Operation *op, Extent &extent) {
    ++extent.ops;
    if (auto call = dyn_cast<func::CallOp>(op)) {
      auto callee = symbols.lookupNearestSymbolFrom<func::FuncOp>(
          call, call.getCalleeAttr());
      FailureOr<Extent> inner = active.size() > kMaxCallDepth
                                    ? Extent{0, kMaxCallDepth}
                                : callee ? check(callee)
                                         : Extent();
      if (failed(inner))
        return failure();
      extent = {extent.ops + inner->ops,
                std::max(extent.depth, inner->depth + 1)};
    }
    if (extent.depth > kMaxCallDepth)
      return emitError(op->getLoc())
             << "calls are nested more than " << kMaxCallDepth << " deep";
    if (extent.ops > kMaxInlinedOps)
      return emitError(op->getLoc())
             << "with its calls inlined, a function has more than "
             << kMaxInlinedOps << " ops";
    for (Value result : op->getResults())
      if (wantsGraphs && failed(checkType(result)))
        return failure();
    return success();
  }

  bool wantsGraphs;
  SymbolTableCollection symbols;
  DenseMap<Operation *, Extent> extents;
  DenseSet<Operation *> active;
};

struct CheckLimits : PassWrapper<CheckLimits, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(CheckLimits)

  StringRef getArgument() const override { return "raddle-check-limits"; }
  StringRef getDescription() const override {
    return "Refuse graphs that are too large or too deep";
  }
  void runOnOperation() override {
    markAllAnalysesPreserved();
    LimitChecker checker(/*wantsGraphs=*/true);
    for (auto function : graphModuleOf(getOperation()).getOps<func::FuncOp>())
      if (failed(checker.check(function)))
        return signalPassFailure();
  }
};

} // namespace

LogicalResult raddle::checkInlining(Operation *root) {
  LimitChecker checker(/*wantsGraphs=*/false);
  WalkResult walk = root->walk([&](func::FuncOp function) {
    return WalkResult(LogicalResult(checker.check(function)));
  });
  return failure(walk.wasInterrupted());
}

std::unique_ptr<Pass> raddle::createCheckLimits() {
  return std::make_unique<CheckLimits>();
}
