#include "raddle/Dialect/Raddle/Transforms/Passes.h"
#include "raddle/Kernels/Registry.h"
#include "raddle/Scheduling/Passes.h"
#include "raddle/Support/PassReports.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Interfaces/FunctionInterfaces.h"

namespace raddle {
#define GEN_PASS_DEF_FITTOCHIP
#include "raddle/Scheduling/Passes.h.inc"
} // namespace raddle

using namespace mlir;
using namespace raddle;

/// The ops that bound a head's size may yet be removed or folded away.
static void stateHeadBounds(SdpaOp sdpa, SizeAnalysis &sizes) {
  ImplicitLocOpBuilder b(sdpa.getLoc(), sdpa);
  for (Value cache : {sdpa.getKey(), sdpa.getValue()}) {
    int64_t last = tensorType(cache).getRank() - 1;
    if (!tensorType(cache).isDynamicDim(last))
      continue;
    IntegerAttr most =
        b.getI64IntegerAttr(sizes.sizeOf(cache, last).range().upper);
    AssumeOp::create(b, tensor::DimOp::create(b, cache, last), /*min=*/nullptr,
                     most, /*multiple_of=*/nullptr);
  }
}

static void decomposeOversized(FunctionOpInterface function, const Chip &chip) {
  SmallVector<SdpaOp> candidates;
  function.walk([&](SdpaOp sdpa) {
    if (!sdpa->getParentOfType<KernelOp>())
      candidates.push_back(sdpa);
  });
  if (candidates.empty())
    return;
  SizeAnalysis sizes(function);
  llvm::erase_if(candidates, [&](SdpaOp sdpa) {
    std::string why = whyNotFused(sdpa, sizes, chip);
    if (why.empty())
      stateHeadBounds(sdpa, sizes);
    else
      emitRemark(sdpa.getLoc()) << "attention is decomposed, because " << why;
    return why.empty();
  });
  IRRewriter rewriter(function.getContext());
  for (SdpaOp sdpa : candidates)
    decomposeSdpa(rewriter, sdpa, Hiding::BySelect);
}

namespace {

struct FitToChip : raddle::impl::FitToChipBase<FitToChip> {
  using Base::Base;

  void runOnOperation() override {
    RemarkRecorder remarks(*this, getContext());
    const Chip *chip = lookupChip(target, getOperation()->getLoc());
    if (chip && !chip->hasScaledMma)
      getOperation()->walk([](MxMmOp product) {
        if (IRRewriter rewriter(product); !product->getParentOfType<KernelOp>())
          expandComposite(rewriter, product);
      });
    if (!chip || getOperation()
                     ->walk([&](Operation *op) -> WalkResult {
                       return checkRunsOn(op, *chip);
                     })
                     .wasInterrupted())
      return signalPassFailure();
    getOperation()->walk([&](FunctionOpInterface function) {
      decomposeOversized(function, *chip);
    });
  }
};

} // namespace
