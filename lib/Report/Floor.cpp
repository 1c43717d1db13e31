// Walks through a kernel's own IR with the sizes of a call, and adds up what
// each block asks of its SM. So the floor needs no formula for each algorithm.

#include "Floor.h"
#include "OpClocks.h"

#include "raddle/Dialect/Tile/Layouts.h"
#include "raddle/Target/Peaks.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "llvm/ADT/TypeSwitch.h"

#include <numbers>

using namespace mlir;
using namespace raddle;
using namespace raddle::report;

using Number = std::optional<int64_t>;

/// All numbers below `count`, or `most` of them that follow no period.
static SmallVector<int64_t> sample(int64_t count, int64_t most) {
  SmallVector<int64_t> numbers;
  for (int64_t number : llvm::seq(std::min(count, most)))
    numbers.push_back(
        count <= most ? number
                      : static_cast<int64_t>(
                            std::fmod(number * std::numbers::phi, 1) * count));
  return numbers;
}

static Number apply(Operation *op, int64_t a, int64_t b) {
  using namespace arith;
  APInt x(64, a, /*isSigned=*/true), y(64, b, /*isSigned=*/true);
  return TypeSwitch<Operation *, Number>(op)
      .Case([&](AddIOp) { return (x + y).getSExtValue(); })
      .Case([&](SubIOp) { return (x - y).getSExtValue(); })
      .Case([&](MulIOp) { return (x * y).getSExtValue(); })
      .Case([&](DivUIOp) { return b > 0 ? Number(a / b) : std::nullopt; })
      .Case([&](RemUIOp) { return b > 0 ? Number(a % b) : std::nullopt; })
      .Case<MinSIOp, MinUIOp>([&](auto) { return std::min(a, b); })
      .Case([&](MaxSIOp) { return std::max(a, b); })
      .Case([&](AndIOp) { return a & b; })
      .Case([&](OrIOp) { return a | b; })
      .Case([&](CmpIOp compare) {
        return applyCmpPredicate(compare.getPredicate(), x, y);
      })
      .Default(std::nullopt);
}

namespace {

class Walk {
public:
  Walk(gpu::GPUFuncOp function, const Chip &chip)
      : function(function), chip(chip) {}

  void bind(Value value, Number number) {
    given[value] = number;
    derived.clear();
  }
  Clocks runBlock(int64_t number, int64_t blocks) {
    block = number;
    grid = blocks;
    derived.clear();
    return run(&function.front());
  }

  /// Whether some loop's length comes from the data. It counts as empty.
  bool dependsOnData = false;

private:
  Number evaluate(Value value);
  Number derive(Operation *op);
  Clocks run(Block *body);
  Clocks run(scf::ForOp loop);
  Clocks run(scf::IfOp branch);

  /// The ops of a block that have regions, and the clocks of all others.
  struct Summary {
    Clocks straight = Clocks(kUnits);
    SmallVector<Operation *> nested;
    bool hasLoops = false;
  };
  const Summary &summarize(Block *body);

  gpu::GPUFuncOp function;
  const Chip &chip;
  int64_t block = 0, grid = 1;
  DenseMap<Value, Number> given, derived;
  std::map<Block *, Summary> summaries;
};

} // namespace

Number Walk::derive(Operation *op) {
  if (isa<gpu::BlockIdOp, gpu::GridDimOp>(op))
    return isa<gpu::BlockIdOp>(op) ? block : grid;
  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    return constant.getType().isInteger(1)
               ? !isZeroInteger(constant.getValue())
               : getConstantIntValue(constant.getValue());
  if (isa<arith::IndexCastOp, arith::ExtSIOp>(op))
    return evaluate(op->getOperand(0));
  if (!isa<arith::ArithDialect>(op->getDialect()) || op->getNumOperands() < 2)
    return std::nullopt;
  Number first = evaluate(op->getOperand(0));
  if (first && isa<arith::SelectOp>(op))
    return evaluate(op->getOperand(*first ? 1 : 2));
  Number second = first ? evaluate(op->getOperand(1)) : std::nullopt;
  return second ? apply(op, *first, *second) : std::nullopt;
}

Number Walk::evaluate(Value value) {
  if (isa<BlockArgument>(value))
    return given.lookup(value);
  if (auto known = derived.find(value); known != derived.end())
    return known->second;
  Number number = derive(value.getDefiningOp());
  return derived[value] = number;
}

const Walk::Summary &Walk::summarize(Block *body) {
  auto [found, isNew] = summaries.try_emplace(body);
  Summary &summary = found->second;
  if (!isNew)
    return summary;
  summary.hasLoops =
      body->walk([](scf::ForOp) { return WalkResult::interrupt(); })
          .wasInterrupted();
  for (Operation &op : *body) {
    if (isa<scf::ForOp, scf::IfOp, scf::WhileOp, tile::SpecializeOp>(op))
      summary.nested.push_back(&op);
    else
      summary.straight += clocksOf(&op, chip);
  }
  return summary;
}

Clocks Walk::run(scf::ForOp loop) {
  constexpr int64_t kMostSamples = 32;
  Number from = evaluate(loop.getLowerBound()),
         to = evaluate(loop.getUpperBound()), step = evaluate(loop.getStep());
  Clocks sum(kUnits);
  dependsOnData |= !from || !to || !step;
  if (!from || !to || step.value_or(0) <= 0 || *to <= *from)
    return sum;
  int64_t trips = llvm::divideCeilSigned(*to - *from, *step);
  if (!summarize(loop.getBody()).hasLoops)
    return run(loop.getBody()) * static_cast<double>(trips);
  SmallVector<int64_t> samples = sample(trips, kMostSamples);
  for (int64_t trip : samples) {
    bind(loop.getInductionVar(), *from + trip * *step);
    sum += run(loop.getBody());
  }
  return sum * (static_cast<double>(trips) / samples.size());
}

Clocks Walk::run(scf::IfOp branch) {
  if (Number condition = evaluate(branch.getCondition()))
    return run(*condition ? branch.thenBlock() : branch.elseBlock());
  dependsOnData |= summarize(branch.thenBlock()).hasLoops;
  Clocks least = run(branch.elseBlock());
  for (auto [clocks, taken] : llvm::zip_equal(least, run(branch.thenBlock())))
    clocks = std::min(clocks, taken);
  return least;
}

Clocks Walk::run(Block *body) {
  if (!body)
    return Clocks(kUnits);
  const Summary &summary = summarize(body);
  Clocks sum = summary.straight;
  for (Operation *op : summary.nested)
    TypeSwitch<Operation *>(op)
        .Case<scf::ForOp, scf::IfOp>([&](auto typed) { sum += run(typed); })
        .Case([&](scf::WhileOp queue) {
          dependsOnData |= !summarize(queue.getBeforeBody()).hasLoops;
          for (auto [argument, first] :
               llvm::zip_equal(queue.getBeforeArguments(), queue.getInits()))
            bind(argument, evaluate(first));
          sum += run(queue.getBeforeBody());
        })
        .Case([&](tile::SpecializeOp roles) {
          int64_t groups = function.getKnownBlockSize()->front() /
                           (tile::kWarpgroup * kWarpSize);
          for (int64_t consumer : llvm::seq(groups - 1)) {
            bind(roles.getConsumer().getArgument(0), consumer);
            sum += run(&roles.getConsumer().front());
          }
          for (Block &body : roles.getHelper())
            for (int64_t helper : llvm::seq(tile::SpecializeOp::kHelpers)) {
              bind(body.getArgument(0), helper);
              sum += run(&body);
            }
        });
  return sum;
}

/// The clocks of the busiest SM under the best assignment of `count` blocks, of
/// which `samples` are typical. Of the longest `w * SMs + 1` blocks, one SM
/// gets `w + 1`.
static double busiest(SmallVector<double> samples, int64_t count,
                      int64_t multiprocessors) {
  llvm::sort(samples, std::greater());
  double scale = static_cast<double>(count) / samples.size();
  double most = llvm::sum_of(samples) * scale / multiprocessors;
  for (auto [rank, clocks] : llvm::enumerate(samples))
    most = std::max(
        most,
        std::ceil(std::round((rank + 1) * scale) / multiprocessors) * clocks);
  return most;
}

Floor report::findFloor(const TileKernel &kernel, int64_t blocks,
                        const Chip &chip,
                        function_ref<int64_t(Expr)> evaluate) {
  constexpr int64_t kMostSamples = 1024;
  gpu::GPUFuncOp function = *kernel.function;
  Walk walk(function, chip);
  for (auto [parameter, argument] :
       llvm::zip_equal(kernel.parameters, function.front().getArguments()))
    if (parameter.kind == KernelParameter::Kind::Size)
      walk.bind(argument, evaluate(parameter.size));
  // Work items from a queue may go to any SM, as if each were a block.
  if (function
          .walk([](tile::NextWorkItemOp) { return WalkResult::interrupt(); })
          .wasInterrupted())
    blocks = evaluate(kernel.blocks);
  if (blocks == 0)
    return {};

  // The first block of a pair issues the products of both.
  int64_t together = 1;
  function.walk([&](tile::TmemAllocOp op) { together = op.getPair() ? 2 : 1; });
  std::array<SmallVector<double>, kUnits> samples;
  for (int64_t block : sample(blocks, kMostSamples))
    for (auto [list, clocks] : llvm::zip_equal(
             samples, walk.runBlock(block - block % together, blocks)))
      list.push_back(clocks);
  auto secondsOf = [&](Unit unit) {
    return busiest(samples[unit], blocks, chip.multiprocessors) /
           peaksOf(chip).clock;
  };
  return {.tensorSeconds = secondsOf(kTensor),
          .sharedSeconds = secondsOf(kShared),
          .issueSeconds = secondsOf(kIssue),
          .dependsOnData = walk.dependsOnData};
}
