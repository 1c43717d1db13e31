#include "Importers.h"
#include "Pointwise.h"

#include "raddle/Analysis/Sizes.h"
#include "raddle/Conversion/LinalgToRaddle/Passes.h"
#include "raddle/Conversion/RaddleToLinalg/FloatCodec.h"
#include "raddle/Dialect/Raddle/IR/GraphTypes.h"
#include "raddle/Dialect/Raddle/IR/HostAttributes.h"
#include "raddle/Dialect/Raddle/Transforms/Passes.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Index/IR/IndexDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Iterators.h"
#include "mlir/IR/TypeUtilities.h"

namespace raddle {
#define GEN_PASS_DEF_CONVERTLINALGTORADDLE
#include "raddle/Conversion/LinalgToRaddle/Passes.h.inc"
} // namespace raddle

using namespace mlir;
using namespace raddle;
using namespace raddle::from_linalg;

//===----------------------------------------------------------------------===//
// One op
//===----------------------------------------------------------------------===//

static bool hasImporter(Operation *op) {
  auto loop = dyn_cast<scf::ForOp>(op);
  auto guard = dyn_cast<scf::IfOp>(op);
  return isa<linalg::LinalgOp>(op) || isTensorOp(op) ||
         (guard && isGuardedBroadcast(guard)) ||
         (loop && (isScatterLoop(loop) || isSparseLoop(loop)));
}

/// For an op that has an importer.
static Refusal refusalOfImport(Operation *op) {
  if (auto structured = dyn_cast<linalg::LinalgOp>(op))
    return refusalOf(structured);
  return isTensorOp(op) ? refusalOfTensorOp(op) : "";
}

/// Whether `op` computes in f64, other than to round a literal.
static bool hasDoubles(Operation *op) {
  return op
      ->walk([](Operation *inner) {
        bool isLiteral = inner->getNumResults() == 1 &&
                         !isTensor(inner->getResult(0)) &&
                         constantOf(inner->getResult(0));
        return WalkResult(success(
            isLiteral ||
            llvm::none_of(
                llvm::concat<Value>(inner->getOperands(), inner->getResults()),
                [](Value value) { return isInnerDouble(value.getType()); })));
      })
      .wasInterrupted();
}

/// Whether `op` only gives other linalg ops their initial value. Those that
/// convert look through it, and the others keep it.
static bool isInitialFill(Operation *op) {
  auto fill = dyn_cast<linalg::FillOp>(op);
  return fill &&
         fill.value().getType() == getElementTypeOrSelf(fill.output()) &&
         llvm::all_of(op->getUses(), [](OpOperand &use) {
           auto user = dyn_cast<linalg::LinalgOp>(use.getOwner());
           return user && user.isDpsInit(&use) &&
                  user.getMatchingIndexingMap(&use).isProjectedPermutation(
                      /*allowZeroInResults=*/true);
         });
}

static Values build(ImplicitLocOpBuilder &b, Operation *op) {
  if (auto structured = dyn_cast<linalg::LinalgOp>(op))
    return convert(b, structured);
  if (auto guard = dyn_cast<scf::IfOp>(op))
    return {convertGuardedBroadcast(b, guard)};
  auto loop = dyn_cast<scf::ForOp>(op);
  if (!loop)
    return {convertTensorOp(b, op)};
  // A scalar that the loop carries as well is unused.
  Values results(loop.getInitArgs());
  results.front() = isSparseLoop(loop) ? convertSparseLoop(b, loop)
                                       : convertScatterLoop(b, loop);
  return results;
}

/// Hands the schedule of `op` to the ops after `before` that decide its
/// kernels, unless its importer has.
static void movePin(Operation *op, Operation *before) {
  Attribute pin = op->getAttr(RaddleDialect::kScheduleAttr);
  if (!pin)
    return;
  auto built = llvm::make_pointer_range(llvm::make_range(
      before ? std::next(before->getIterator()) : op->getBlock()->begin(),
      op->getIterator()));
  if (llvm::any_of(built, isPinned))
    return;
  auto deciding =
      llvm::filter_to_vector(built, llvm::IsaPred<ReduceOp, SoftmaxOp, ScanOp>);
  if (auto others = llvm::filter_to_vector(built, isPointwise);
      deciding.empty() && !others.empty())
    deciding = {others.back()};
  for (Operation *each : deciding)
    each->setAttr(RaddleDialect::kScheduleAttr, pin);
}

/// Converts `op` if it can. A part of a host's function cannot hand on f64, so
/// that is taken only if the function `isWhole`.
static LogicalResult import(Operation *op, RewriterBase &rewriter,
                            bool isWhole) {
  ImplicitLocOpBuilder b(op->getLoc(), op, rewriter.getListener());
  if (auto extract = dyn_cast<tensor::ExtractOp>(op)) {
    auto index = getConstantIntValues(getAsOpFoldResult(extract.getIndices()));
    Value tensor = extract.getTensor();
    if (auto cast = tensor.getDefiningOp<arith::IndexCastOp>();
        cast && extract.getType().isIndex())
      tensor = cast.getIn();
    Value known = index && isNumbers(tensor.getType())
                      ? buildKnownElement(b, tensor, *index)
                      : Value();
    if (known)
      rewriter.replaceOp(op, known.getType() == extract.getType()
                                 ? known
                                 : b.createOrFold<arith::IndexCastOp>(
                                       extract.getType(), known));
    return success(known != nullptr);
  }
  // A part takes the scalars of its host as they are.
  bool takesScalar = isa<tensor::SplatOp, arith::SelectOp>(op);
  if (!hasImporter(op) || !refusalOfImport(op).empty() ||
      (!isWhole && (hasDoubles(op) || isInitialFill(op) || takesScalar)))
    return failure();
  scalars::contractCasts(op);
  Inheritance inheritance(op);
  Operation *before = op->getPrevNode();
  Values results = build(b, op);
  movePin(op, before);
  for (auto [result, type] : llvm::zip_equal(results, op->getResultTypes())) {
    auto tensor = dyn_cast<RankedTensorType>(type);
    if (result.getType() == type)
      continue;
    result =
        buildShapeCast(b, result, tensor.clone(getElementTypeOrSelf(result)));
    if (result.getType() != type)
      result = arith::IndexCastOp::create(b, type, result);
  }
  rewriter.replaceOp(op, results);
  return success();
}

namespace {

struct ImportOp : RewritePattern {
  explicit ImportOp(MLIRContext *context)
      : RewritePattern(MatchAnyOpTypeTag(), /*benefit=*/1, context) {}

  void initialize() { setHasBoundedRewriteRecursion(); }

  LogicalResult matchAndRewrite(Operation *op,
                                PatternRewriter &rewriter) const override {
    for (Operation *outer = op->getParentOp(); outer;
         outer = outer->getParentOp())
      if (hasImporter(outer))
        return failure();
    return import(op, rewriter, /*isWhole=*/false);
  }
};

} // namespace

void raddle::populateLinalgToRaddlePatterns(RewritePatternSet &patterns) {
  patterns.getContext()
      ->loadDialect<cf::ControlFlowDialect, math::MathDialect>();
  patterns.add<ImportOp>(patterns.getContext());
}

//===----------------------------------------------------------------------===//
// A function
//===----------------------------------------------------------------------===//

/// The ops of `block` that its terminator or an effect depends on, in order.
static SmallVector<Operation *> liveOpsOf(Block &block) {
  llvm::SetVector<Operation *> live;
  for (Operation &op : llvm::reverse(block))
    if (!wouldOpBeTriviallyDead(&op) ||
        llvm::any_of(op.getUsers(), [&](Operation *user) {
          return live.contains(block.findAncestorOpInBlock(*user));
        }))
      live.insert(&op);
  return llvm::to_vector(llvm::reverse(live));
}

/// Whether a graph may hold `op` as it is. Kernels judge the scalar ones.
static bool isGraphOp(Operation *op) {
  if (isa_and_present<RaddleDialect>(op->getDialect()) ||
      isSizeArithmetic(op) || op->hasTrait<OpTrait::IsTerminator>())
    return true;
  if (isa<tensor::DimOp, tensor::CastOp, tensor::SplatOp, arith::ConstantOp>(
          op))
    return refusalOfTypes(op).empty() || !isTensor(op->getResult(0));
  return isa_and_present<arith::ArithDialect, math::MathDialect>(
             op->getDialect()) &&
         (isLiftable(op) || !isTensor(op->getResult(0)));
}

static bool willBeGraph(FunctionOpInterface function) {
  return function && function.getFunctionBody().hasOneBlock() &&
         function.getNumResults() != 0 &&
         llvm::all_of(function.getArgumentTypes(), isGraphTensor) &&
         llvm::all_of(function.getResultTypes(), isGraphTensor) &&
         llvm::all_of(liveOpsOf(function.front()), [](Operation *op) {
           if (isa<tensor::EmptyOp, tensor::ExtractOp, cf::AssertOp>(op))
             return refusalOfTypes(op).empty();
           return hasImporter(op) ? refusalOfImport(op).empty() : isGraphOp(op);
         });
}

/// Whether an op of the graph needs the scalar of `op`.
static bool servesGraph(Operation *op) {
  llvm::SetVector<Operation *> reached(llvm::from_range, op->getUsers());
  for (size_t next = 0; next < reached.size(); ++next) {
    if (isa_and_present<RaddleDialect>(reached[next]->getDialect()))
      return true;
    if (isSizeArithmetic(reached[next]) || isLiftable(reached[next]))
      reached.insert_range(reached[next]->getUsers());
  }
  return false;
}

LogicalResult raddle::reportRefusals(FunctionOpInterface function) {
  LogicalResult verdict = checkGraphSignature(function);
  if (!function.getFunctionBody().hasOneBlock())
    return verdict;
  SmallVector<Operation *> live = liveOpsOf(function.front());

  // What serves a refused op stays with it, and is not to blame.
  for (bool blamesHelpers : {false, true}) {
    for (Operation *op : live) {
      bool isHelper =
          isa<tensor::ExtractOp>(op)
              ? !servesGraph(op)
              : isa<tensor::EmptyOp, cf::AssertOp, linalg::FillOp>(op) ||
                    op->hasTrait<OpTrait::ConstantLike>();
      if (isHelper != blamesHelpers || (isGraphOp(op) && !hasImporter(op)))
        continue;
      if (Refusal refusal =
              hasImporter(op) ? refusalOfImport(op) : refusalOfOther(op);
          !refusal.empty())
        verdict = op->emitOpError()
                  << "cannot be compiled into a kernel: " << refusal;
    }
    if (failed(verdict))
      break;
  }
  return verdict;
}

/// Hangs each assertion on data that no result depends on onto the first result
/// that has elements. `given` are the checks that the function came with.
static bool keepAssertions(FunctionOpInterface function,
                           const DenseSet<Operation *> &given) {
  Block &body = function.front();
  auto *carrier = llvm::find_if(
      body.getTerminator()->getOpOperands(), [](OpOperand &result) {
        return !llvm::is_contained(tensorType(result.get()).getShape(), 0);
      });
  if (carrier == body.getTerminator()->getOpOperands().end())
    return false;
  DenseSet<Operation *> live(llvm::from_range, liveOpsOf(body));
  auto lost = llvm::filter_to_vector(
      llvm::make_pointer_range(body), [&](Operation *op) {
        return isa<cf::AssertOp>(op) ? !isSizeArithmetic(op)
                                     : isa<CheckOp>(op) && !live.contains(op) &&
                                           !given.contains(op);
      });
  for (Operation *op : lost) {
    ImplicitLocOpBuilder b(op->getLoc(), body.getTerminator());
    auto check = dyn_cast<CheckOp>(op);
    Value holds = check ? check.getCondition()
                        : Lifter(b, op, {}).lift(op->getOperand(0)).tensor;
    if (int64_t rank = tensorType(holds).getRank())
      holds = ReduceOp::create(b, ReduceKind::All, holds,
                               llvm::to_vector(llvm::seq(rank)));
    Value result = carrier->get();
    holds = buildShapeCast(b, buildBroadcast(b, holds, buildSizes(b, result)),
                           tensorType(result).clone(b.getI1Type()));
    carrier->set(CheckOp::create(b, result, holds,
                                 check ? check.getMessage()
                                       : cast<cf::AssertOp>(op).getMsg()));
    if (!check)
      op->erase();
  }
  return !lost.empty();
}

/// Whether `op` is of the kind that makes graphs, destinations and sizes.
static bool isOurs(Operation *op) {
  return isa<linalg::FillOp>(op) || isLiftable(op) ||
         op->getName().getStringRef() == "tosa.const_shape" ||
         isa_and_present<RaddleDialect, arith::ArithDialect,
                         tensor::TensorDialect>(op->getDialect());
}

/// Converts what lies in the regions of `root`, but not in functions there.
static void importUnder(Operation *root) {
  auto function = dyn_cast<FunctionOpInterface>(root);
  bool isWhole = willBeGraph(function);
  DenseSet<Operation *> unusedBefore, checks;
  SmallVector<Operation *> ops;
  root->walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (op == root)
      return WalkResult::advance();
    if (isa<CheckOp>(op))
      checks.insert(op);
    bool isImported = hasImporter(op);
    if (isImported || isa<tensor::ExtractOp, tensor::EmptyOp, tensor::SplatOp,
                          arith::SelectOp>(op))
      ops.push_back(op);
    if (op->use_empty() && !isImported && !isWhole)
      unusedBefore.insert(op);
    return isImported || isa<FunctionOpInterface, KernelOp>(op)
               ? WalkResult::skip()
               : WalkResult::advance();
  });

  IRRewriter rewriter(root->getContext());
  SmallVector<tensor::EmptyOp> empties;
  bool hasChanged = false;
  for (Operation *op : ops) {
    if (auto empty = dyn_cast<tensor::EmptyOp>(op)) {
      empties.push_back(empty);
      continue;
    }
    // What a host leaves unused is still the host's to drop.
    Operation *next = op->use_empty() && !isWhole ? op->getNextNode() : nullptr;
    if (failed(import(op, rewriter, isWhole)))
      continue;
    hasChanged = true;
    if (next && next->getPrevNode())
      unusedBefore.insert(next->getPrevNode());
  }
  if (isWhole) {
    hasChanged |= keepAssertions(function, checks);
    for (tensor::EmptyOp empty : empties) {
      ImplicitLocOpBuilder b(empty.getLoc(), empty);
      if (!empty->use_empty() && !empty.getType().getElementType().isIndex())
        rewriter.replaceOp(
            empty, buildShapeCast(b, buildContents(b, empty), empty.getType()));
    }
  }
  if (!hasChanged)
    return;
  auto eraseDead = [&] {
    root->walk<WalkOrder::PostOrder, ReverseIterator>([&](Operation *op) {
      if (op != root && (isWhole || isOurs(op)) && isOpTriviallyDead(op) &&
          !unusedBefore.contains(op))
        op->erase();
    });
  };
  eraseDead();
  if (function) {
    recoverGraph(function);
    eraseDead();
  }
}

/// The places of the ops that have a schedule.
static llvm::SetVector<Location> findPins(Operation *root) {
  llvm::SetVector<Location> places;
  root->walk([&](Operation *op) {
    if (isPinned(op))
      places.insert(op->getLoc());
  });
  return places;
}

namespace {

struct ConvertLinalgToRaddle
    : raddle::impl::ConvertLinalgToRaddleBase<ConvertLinalgToRaddle> {
  void getDependentDialects(DialectRegistry &registry) const override {
    Base::getDependentDialects(registry);
    // For the ops that TOSA becomes.
    registry.insert<index::IndexDialect>();
  }

  void runOnOperation() override {
    Operation *root = getOperation();
    llvm::SetVector<Location> pins = findPins(root);
    if (failed(lowerTosa(root)))
      return signalPassFailure();
    root->walk([&](Operation *op) {
      if (op == root || isa<FunctionOpInterface>(op))
        importUnder(op);
    });
    if (!pins.empty())
      pins.set_subtract(findPins(root));
    for (Location place : pins)
      emitWarning(place) << "the schedule is ignored, because this op did not "
                            "become one that decides a kernel";
  }
};

} // namespace
