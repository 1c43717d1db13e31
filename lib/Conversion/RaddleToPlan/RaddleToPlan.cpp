#include "KernelTable.h"
#include "Signedness.h"

#include "raddle/Analysis/ExprBuilder.h"
#include "raddle/Analysis/IndexMaps.h"
#include "raddle/Artifact/Placeholders.h"
#include "raddle/Conversion/RaddleToPlan/Passes.h"
#include "raddle/Dialect/Plan/PlanOps.h"
#include "raddle/Dialect/Tile/TileOps.h"
#include "raddle/Kernels/Launches.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Matchers.h"

namespace raddle {
#define GEN_PASS_DEF_CONVERTRADDLETOPLAN
#include "raddle/Conversion/RaddleToPlan/Passes.h.inc"
} // namespace raddle

using namespace mlir;
using namespace raddle;

using arith::CmpIPredicate;

namespace {

/// Writes the plan of one function.
class PlanBuilder {
public:
  PlanBuilder(func::FuncOp function, const Chip &chip, KernelTable &kernels)
      : function(function), chip(chip), kernels(kernels), sizes(function),
        header(function.getLoc(), function), body(header),
        exprs(header,
              [this](const Atom &symbol) { return buildSymbol(symbol); }) {}

  LogicalResult build(bool joinsLaunches);

private:
  Value buildSymbol(const Atom &symbol);
  Value compare(CmpIPredicate predicate, Expr lhs, Expr rhs);
  Value both(Value a, Value b);
  LogicalResult addChecks();
  LogicalResult addResults();
  void addLaunch(Launch shared);
  Value bufferOf(Value tensor);
  Value buildGuard(const Guard &guard);
  Value buildTensorMap(Value tensor, const TensorMap &map);
  Value buildArgument(const KernelParameter &parameter);
  void launch(TileKernel kernel, const Twine &stem, Value guard);

  func::FuncOp function;
  const Chip &chip;
  KernelTable &kernels;
  SizeAnalysis sizes;
  /// All size arithmetic comes before the buffers and launches.
  ImplicitLocOpBuilder header, body;
  ExprBuilder exprs;
  DenseMap<Value, Value> buffers;
  bool hasFailed = false;
};

} // namespace

Value PlanBuilder::buildSymbol(const Atom &symbol) {
  auto [origin, dim, isStride] = sizes.originOf(symbol);
  if (isa<BlockArgument>(origin) && buffers.contains(origin))
    return plan::SizeOp::create(header, buffers.at(origin), dim, isStride);
  if (!std::exchange(hasFailed, true))
    emitError(origin.getLoc())
        << "this size does not follow from the arguments' sizes";
  return arith::ConstantIndexOp::create(header, 0);
}

Value PlanBuilder::compare(CmpIPredicate predicate, Expr lhs, Expr rhs) {
  Value left = exprs.build(lhs);
  return arith::CmpIOp::create(header, predicate, left, exprs.build(rhs));
}

/// A null condition stands for true.
Value PlanBuilder::both(Value a, Value b) {
  if (!a || !b)
    return a ? a : b;
  return arith::AndIOp::create(header, a, b);
}

LogicalResult PlanBuilder::addChecks() {
  for (const SizeCheck &check : sizes.checks()) {
    bool wantsEqual = check.relation == SizeCheck::Relation::Equal;
    // The analysis lists only checks that may fail.
    if (check.lhs.asConstant() && check.rhs.asConstant())
      return emitError(check.op->getLoc(),
                       formatCheck(check.message,
                                   llvm::map_to_vector(
                                       check.values, std::mem_fn(&Expr::str))));
    Value holds = compare(wantsEqual ? CmpIPredicate::eq : CmpIPredicate::sle,
                          check.lhs, check.rhs);
    auto values = llvm::map_to_vector(check.values,
                                      [&](Expr e) { return exprs.build(e); });
    plan::CheckOp::create(header, check.op->getLoc(), holds, check.message,
                          values);
  }
  return success();
}

static int64_t alignmentIn(Attribute promise) {
  auto bytes = dyn_cast_if_present<IntegerAttr>(promise);
  return bytes ? bytes.getInt() : 0;
}

LogicalResult PlanBuilder::addResults() {
  Operation *terminator = function.front().getTerminator();
  for (auto [number, result] : llvm::enumerate(terminator->getOperands())) {
    Value storage = storageOf(result);
    auto inPlace = function.getResultAttrOfType<IntegerAttr>(
        number, RaddleDialect::kInPlaceAttr);
    if (inPlace
            ? storage != function.getArgument(inPlace.getInt())
            : !storage.getDefiningOp<KernelOp>() || buffers.contains(storage))
      return terminator->emitOpError()
             << "operand " << number << " must be "
             << (inPlace ? "scattered into its argument"
                         : "a kernel's result of its own");
    auto shape = llvm::map_to_vector(
        sizes.sizesOf(result), [&](Expr size) { return exprs.build(size); });
    Value buffer = plan::ResultOp::create(
        header, shape, tensorType(result).getElementType(),
        alignmentIn(function.getResultAttr(number, RaddleDialect::kAlignAttr)),
        inPlace,
        function.getResultAttrOfType<StringAttr>(number,
                                                 RaddleDialect::kNameAttr));
    buffers.try_emplace(storage, buffer);
  }
  return success();
}

Value PlanBuilder::bufferOf(Value tensor) {
  Value &buffer = buffers[tensor];
  if (buffer)
    return buffer;
  if (ElementsAttr value; matchPattern(tensor, m_Constant(&value)))
    return buffer = plan::WeightOp::create(body, tensor.getLoc(), value);
  Expr bytes = sizes.elementsOf(tensor) *
               tile::bytesOf(tensorType(tensor).getElementType());
  return buffer = plan::TemporaryOp::create(body, exprs.build(bytes));
}

Value PlanBuilder::buildGuard(const Guard &guard) {
  Value all;
  auto require = [&](Value condition) { all = both(all, condition); };
  ExprContext &context = sizes.context();
  for (auto [tensor, bytes] : guard.aligned)
    require(plan::IsAlignedOp::create(header, buffers.at(tensor), bytes));
  for (auto [size, divisor] : guard.divisible)
    require(
        compare(CmpIPredicate::eq, mod(size, divisor), context.constant(0)));
  for (Expr size : guard.small)
    require(compare(CmpIPredicate::sle, size, context.constant(Guard::kSmall)));
  for (auto [size, limit] : guard.large)
    require(compare(CmpIPredicate::sle, context.constant(limit + 1), size));
  if (guard.excess)
    require(compare(CmpIPredicate::eq, guard.excess, context.constant(0)));
  return all;
}

Value PlanBuilder::buildTensorMap(Value tensor, const TensorMap &map) {
  auto build = [&](Expr e) { return exprs.build(e); };
  Value buffer = bufferOf(tensor);
  Value offset = build(map.offset);
  auto extents = llvm::map_to_vector(map.sizes, build);
  auto strides = llvm::map_to_vector(map.strides, build);
  return plan::TensorMapOp::create(
      body, buffer, offset, extents, strides, map.box, map.swizzleBytes,
      tensorType(tensor).getElementType(), map.roundsToTf32);
}

Value PlanBuilder::buildArgument(const KernelParameter &parameter) {
  switch (parameter.kind) {
  case KernelParameter::Kind::Tensor:
    return bufferOf(parameter.tensor);
  case KernelParameter::Kind::Size:
    return exprs.build(parameter.size);
  case KernelParameter::Kind::Scratch:
    return plan::TemporaryOp::create(body, exprs.build(parameter.size));
  case KernelParameter::Kind::Counters:
    return plan::CountersOp::create(body, exprs.build(parameter.size));
  case KernelParameter::Kind::Status:
    return plan::StatusOp::create(body);
  case KernelParameter::Kind::StatusCode:
    return plan::StatusCodeOp::create(body, parameter.tensor.getLoc(),
                                      parameter.message);
  case KernelParameter::Kind::TensorMap:
    return buildTensorMap(parameter.tensor, parameter.map);
  }
  llvm_unreachable("unknown kind of parameter");
}

void PlanBuilder::launch(TileKernel kernel, const Twine &stem, Value guard) {
  auto arguments =
      llvm::map_to_vector(kernel.parameters, [&](const KernelParameter &p) {
        return buildArgument(p);
      });
  bool isDependent = tile::awaitsLaunches(*kernel.function);
  StringAttr name = kernels.add(std::move(kernel.function), stem.str());
  plan::LaunchOp::create(body, name, guard, exprs.build(kernel.blocks),
                         kernel.sharedBytes, arguments, kernel.clusterSize,
                         kernel.residentBlocks, isDependent);
}

void PlanBuilder::addLaunch(Launch shared) {
  ArrayRef<KernelOp> general = shared.kernels;
  static constexpr const char *kSuffixes[] = {"", "_short", "_general"};
  // The first variant whose guard holds runs, or else all that have none.
  Value isLeft;
  for (auto &[variant, built] : shared.variants) {
    KernelOp kernel = variant == Variant::General ? general.consume_front()
                                                  : shared.kernels.front();
    body.setLoc(kernel.getLoc());
    Value holds = buildGuard(built.guard);
    launch(std::move(built),
           stringifyFamily(kernel.getFamily()) +
               kSuffixes[static_cast<int>(variant)],
           both(isLeft, holds));
    if (!holds)
      continue;
    Value yes = arith::ConstantOp::create(header, header.getBoolAttr(true));
    isLeft = both(isLeft, arith::XOrIOp::create(header, holds, yes));
  }
}

static LogicalResult checkFused(func::FuncOp function) {
  if (!function.getBody().hasOneBlock() ||
      !llvm::all_of(function.getArgumentTypes(), [](Type type) {
        auto tensor = dyn_cast<RankedTensorType>(type);
        return tensor && isElementType(tensor.getElementType());
      }))
    return function.emitOpError()
           << "must be one block that takes ranked tensors";
  for (Operation &op : function.front())
    if (!isa<KernelOp, arith::ConstantOp>(op) &&
        (llvm::any_of(op.getResultTypes(), llvm::IsaPred<ShapedType>) ||
         !(isa<AssumeOp>(op) || isSizeArithmetic(&op) ||
           isMemoryEffectFree(&op))))
      return op.emitOpError()
             << "is outside any kernel; run --raddle-fuse first";
  return success();
}

LogicalResult PlanBuilder::build(bool joinsLaunches) {
  if (failed(checkFused(function)))
    return failure();
  auto plan = plan::FuncOp::create(header, function.getName());
  if (Attribute flops = function->getAttr(RaddleDialect::kFlopsAttr))
    plan->setAttr(RaddleDialect::kFlopsAttr, flops);
  Block &block = plan.getRegion().emplaceBlock();
  Block launches;
  header.setInsertionPointToEnd(&block);
  body.setInsertionPointToEnd(&launches);

  llvm::BitVector takeUnsigned = findUnsignedArguments(function);
  for (auto [number, argument] : llvm::enumerate(function.getArguments()))
    buffers[argument] = plan::ArgumentOp::create(
        header, argument.getLoc(), tensorType(argument),
        alignmentIn(function.getArgAttr(number, RaddleDialect::kAlignAttr)),
        function.getArgAttrOfType<StridedLayoutAttr>(
            number, RaddleDialect::kStridesAttr),
        function.getArgAttrOfType<ElementsAttr>(
            number, RaddleDialect::kInitialValueAttr),
        takeUnsigned.test(number),
        function.getArgAttrOfType<StringAttr>(number,
                                              RaddleDialect::kNameAttr));
  bool built = succeeded(addChecks()) && succeeded(addResults()) &&
               succeeded(forEachLaunch(
                   function, sizes, chip, joinsLaunches,
                   [&](Launch next) { addLaunch(std::move(next)); }));
  block.getOperations().splice(block.end(), launches.getOperations());
  if (built && sizes.context().overflowed())
    return function.emitOpError() << "has sizes that do not fit in 64 bits, or "
                                     "whose formulas are too long";
  return success(built && !hasFailed);
}

namespace {

struct ConvertRaddleToPlan
    : raddle::impl::ConvertRaddleToPlanBase<ConvertRaddleToPlan> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    const Chip *chip = lookupChip(target, module.getLoc());
    if (!chip)
      return signalPassFailure();
    KernelTable kernels(module, *chip);
    auto functions = llvm::to_vector(module.getOps<func::FuncOp>());
    for (func::FuncOp function : functions)
      if (!function.isExternal() &&
          failed(PlanBuilder(function, *chip, kernels).build(joinLaunches)))
        return signalPassFailure();
    for (func::FuncOp function : functions)
      function.erase();
    module->setAttr(plan::PlanDialect::kTargetAttr,
                    StringAttr::get(&getContext(), chip->name));
  }
};

} // namespace
