// `--raddle-fuse`, and each of its steps as a pass of its own.

#include "../PassDetail.h"
#include "Steps.h"

#include "raddle/Analysis/Flops.h"
#include "raddle/Target/Chip.h"

namespace raddle {
#define GEN_PASS_DEF_FUSE
#define GEN_PASS_DEF_EXPANDSORTS
#define GEN_PASS_DEF_SPLITGATES
#define GEN_PASS_DEF_EXPANDOUTERPRODUCTS
#define GEN_PASS_DEF_SPLITWIDECONCATS
#define GEN_PASS_DEF_EXPANDLONGSCANS
#define GEN_PASS_DEF_EXPANDSCATTERS
#define GEN_PASS_DEF_SCATTERTHROUGHVIEWS
#define GEN_PASS_DEF_EXPANDCONVOLUTIONS
#define GEN_PASS_DEF_EXPANDWIDEPRODUCTS
#define GEN_PASS_DEF_FORMKERNELS
#define GEN_PASS_DEF_PLACEINMEMORY
#include "raddle/Dialect/Raddle/Transforms/Passes.h.inc"
} // namespace raddle

using namespace mlir;
using namespace raddle;

/// Runs `step` on the functions under `root` that have no kernels yet, or on
/// those that do.
static LogicalResult
forEachGraph(Operation *root, bool withKernels,
             function_ref<LogicalResult(FunctionOpInterface)> step) {
  LogicalResult verdict = success();
  root->walk<WalkOrder::PreOrder>([&](FunctionOpInterface function) {
    if (function.isExternal() ||
        function.front().getOps<KernelOp>().empty() == withKernels)
      return WalkResult::skip();
    if (!function.getFunctionBody().hasOneBlock())
      verdict = function.emitOpError() << "must have a single block";
    else if (failed(step(function)))
      verdict = failure();
    return WalkResult::skip();
  });
  return verdict;
}

static LogicalResult fuse(FunctionOpInterface function, const Chip &chip) {
  rewriteOnce(function, populateExpandForKernelsPatterns);
  eraseDeadOps(function);
  // The kernels of these ops also multiply zeros, or are not GEMMs at all.
  if (llvm::any_of(function.front(), [](Operation &op) {
        return isa<ConvOp>(op) || isWideProduct(&op) || isOuterProduct(&op);
      }))
    recordFlops(function);
  for (auto *step :
       {expandSorts, splitGates, expandOuterProducts, splitWideConcats,
        expandLongScans, expandScatters, scatterThroughViews,
        expandConvolutions, expandWideProducts}) {
    step(function);
    eraseDeadOps(function);
  }
  if (failed(formKernels(function, chip)))
    return failure();
  placeInMemory(function);
  return success();
}

namespace {

template <template <typename> class Base, void (&step)(FunctionOpInterface),
          bool withKernels = false>
struct Step : Base<Step<Base, step, withKernels>> {
  void runOnOperation() override {
    RemarkRecorder remarks(*this, this->getContext());
    if (failed(forEachGraph(this->getOperation(), withKernels,
                            [](FunctionOpInterface function) {
                              step(function);
                              eraseDeadOps(function);
                              return success();
                            })))
      this->signalPassFailure();
  }
};

template <template <typename> class Base,
          LogicalResult (&step)(FunctionOpInterface, const Chip &)>
struct StepForChip : Base<StepForChip<Base, step>> {
  using Generated = Base<StepForChip>;
  using Generated::Generated;
  StepForChip(const StepForChip &other) : Generated(other) {}

  void getDependentDialects(DialectRegistry &registry) const override {
    Generated::getDependentDialects(registry);
    registerFlopModels(registry);
  }

  void runOnOperation() override {
    RemarkRecorder remarks(*this, this->getContext());
    const Chip *chip = lookupChip(this->target, this->getOperation()->getLoc());
    auto run = [&](FunctionOpInterface function) {
      LogicalResult verdict = step(function, *chip);
      kernels += llvm::range_size(function.front().getOps<KernelOp>());
      return verdict;
    };
    if (!chip ||
        failed(forEachGraph(this->getOperation(), /*withKernels=*/false, run)))
      this->signalPassFailure();
  }

  PassStatistic kernels{this, "num-kernels", "Kernels that were formed"};
};

// These define the `create...` functions.
template struct StepForChip<raddle::impl::FuseBase, fuse>;
template struct Step<raddle::impl::ExpandSortsBase, expandSorts>;
template struct Step<raddle::impl::SplitGatesBase, splitGates>;
template struct Step<raddle::impl::ExpandOuterProductsBase,
                     expandOuterProducts>;
template struct Step<raddle::impl::SplitWideConcatsBase, splitWideConcats>;
template struct Step<raddle::impl::ExpandLongScansBase, expandLongScans>;
template struct Step<raddle::impl::ExpandScattersBase, expandScatters>;
template struct Step<raddle::impl::ScatterThroughViewsBase,
                     scatterThroughViews>;
template struct Step<raddle::impl::ExpandConvolutionsBase, expandConvolutions>;
template struct Step<raddle::impl::ExpandWideProductsBase, expandWideProducts>;
template struct StepForChip<raddle::impl::FormKernelsBase, formKernels>;
template struct Step<raddle::impl::PlaceInMemoryBase, placeInMemory,
                     /*withKernels=*/true>;

} // namespace
