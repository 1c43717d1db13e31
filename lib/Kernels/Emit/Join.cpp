#include "Join.h"
#include "TileBuilder.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace raddle;

using Kind = KernelParameter::Kind;

/// One block does all the work of a tail. Beyond this, a launch is faster.
static constexpr int64_t kMostTailElements = 1 << 14, kMostTailBlocks = 4;
/// More rows are no decoding step, and their layers are better off sharing
/// code.
static constexpr int64_t kMostRowsBeforeTail = 16;
/// A tail has no stages, so it needs only room to combine its warps.
static constexpr int64_t kTailSharedBytes = 1024;

bool raddle::mayBeHead(KernelOp kernel, SizeAnalysis &sizes, const Chip &chip) {
  ScheduleAttr schedule = kernel.getScheduleAttr();
  if (kernel.getFamily() != Family::Matmul || !schedule || !schedule.getTma() ||
      computeProduct(schedule.getWarps()) != kTailWarps)
    return false;
  Problem problem(kernel, sizes, chip, Variant::Tuned);
  return problem.space && problem.hasFewRows() &&
         sizes.elementsOf(problem.root()->getResult(0)).asConstant() > 0;
}

bool raddle::mayBeTail(KernelOp kernel, SizeAnalysis &sizes, const Chip &chip) {
  if (!llvm::is_contained({Family::Pointwise, Family::Reduction},
                          kernel.getFamily()))
    return false;
  Operation *before = kernel->getPrevNode();
  while (before && !isa<KernelOp>(before))
    before = before->getPrevNode();
  if (!before || !mayBeHead(cast<KernelOp>(before), sizes, chip))
    return false;
  Problem head(cast<KernelOp>(before), sizes, chip, Variant::Tuned);
  if (head.space->row.extent.range().upper > kMostRowsBeforeTail)
    return false;
  Problem problem(kernel, sizes, chip, Variant::Tuned);
  auto isTiny = [](Expr elements) {
    return elements.asConstant() > 0 &&
           elements.asConstant() <= kMostTailElements;
  };
  return llvm::all_of(
             problem.results(),
             [&](Value result) { return isTiny(sizes.elementsOf(result)); }) &&
         (!problem.space ||
          isTiny(problem.space->row.extent * problem.space->col.extent));
}

bool raddle::isJoinable(const TileKernel &kernel) {
  // A head has one consumer beside its producer, and no other warpgroup.
  gpu::GPUFuncOp function = *kernel.function;
  return function.getKnownBlockSize()->front() <= 2 * kTailWarps * kWarpSize &&
         kernel.guard.divisible.empty() && kernel.guard.large.empty() &&
         kernel.clusterSize == 1 &&
         kernel.blocks.asConstant().value_or(0) > 0 &&
         llvm::all_of(kernel.parameters, [](const KernelParameter &parameter) {
           return parameter.kind != Kind::Counters ||
                  parameter.size.asConstant();
         });
}

bool raddle::hasRoomForTail(const TileKernel &head, const Chip &chip) {
  return head.residentBlocks *
             (head.sharedBytes + kTailSharedBytes + kDriverSharedBytes) <=
         chip.sharedBytesPerMultiprocessor;
}

static int64_t numberOf(const TileKernel &kernel, StringRef attribute) {
  return (*kernel.function)->getAttrOfType<IntegerAttr>(attribute).getInt();
}

static void setNumber(TileKernel &kernel, StringRef attribute, int64_t number) {
  gpu::GPUFuncOp function = *kernel.function;
  function->setAttr(attribute, Builder(function).getI64IntegerAttr(number));
}

/// Moves what `kernel`'s function does into `block`, before its terminator.
static void moveBody(TileKernel &kernel, Block *block) {
  auto &ops = kernel.function->front().getOperations();
  block->getOperations().splice(std::prev(block->end()), ops, ops.begin(),
                                std::prev(ops.end()));
}

template <typename Op>
static void replaceAll(Block *block, Value value) {
  block->walk([&](Op op) { IRRewriter(op).replaceOp(op, value); });
}

/// Gives `whole` the parameters and the needs of `part`, whose ops it has got.
static void absorb(TileKernel &whole, TileKernel &part) {
  gpu::GPUFuncOp function = *whole.function;
  Block &entry = function.front();
  for (auto [parameter, argument] : llvm::zip_equal(
           part.parameters, part.function->front().getArguments())) {
    auto *known = llvm::find_if(whole.parameters, [&](KernelParameter &other) {
      return parameter.kind == Kind::Counters
                 ? other.kind == Kind::Counters
                 : parameter.kind != Kind::Scratch && other == parameter;
    });
    if (known == whole.parameters.end()) {
      whole.parameters.push_back(parameter);
      argument.replaceAllUsesWith(
          entry.addArgument(argument.getType(), argument.getLoc()));
      continue;
    }
    // All counters of a launch are one array.
    if (parameter.kind == Kind::Counters) {
      for (Operation *user : argument.getUsers()) {
        auto arrival = cast<tile::ArriveOp>(user);
        TileBuilder b(arrival.getLoc(), arrival);
        Val offset =
            b.wrap(arrival.getOffset()) + *known->size.asConstant() / 4;
        arrival.getOffsetMutable().set(offset.value);
      }
      known->size = known->size + parameter.size;
    }
    argument.replaceAllUsesWith(
        entry.getArgument(known - whole.parameters.begin()));
  }
  function.setType(
      FunctionType::get(function.getContext(), entry.getArgumentTypes(), {}));
  for (auto [tensor, bytes] : part.guard.aligned)
    whole.guard.aligned[tensor] =
        std::max(whole.guard.aligned.lookup(tensor), bytes);
  whole.guard.small.append(part.guard.small);
  whole.sharedBytes = std::max(whole.sharedBytes, part.sharedBytes);
  StringRef bits = tile::TileDialect::kIndexBitsAttr;
  setNumber(whole, bits, std::max(numberOf(whole, bits), numberOf(part, bits)));
}

bool raddle::appendTail(TileKernel &head, TileKernel tail) {
  int64_t blocks = *tail.blocks.asConstant();
  // It takes the last of its bytes for the answer of `tile.arrive`.
  int64_t scratch = std::max(tail.sharedBytes, head.sharedBytes);
  if (blocks > kMostTailBlocks || tail.residentBlocks ||
      scratch + 4 > head.sharedBytes + kTailSharedBytes ||
      llvm::any_of(tail.parameters, [](const KernelParameter &parameter) {
        return parameter.kind == Kind::Counters;
      }))
    return false;
  tail.sharedBytes = scratch + 4;
  tail.parameters.push_back(
      {.kind = Kind::Counters, .size = tail.blocks.context().constant(4)});
  tail.function->walk([](tile::AwaitLaunchesOp wait) { wait.erase(); });

  auto roles = *head.function->getOps<tile::SpecializeOp>().begin();
  TileBuilder b(tail.function->getLoc(), &roles.getConsumer().front().back());
  Value counter = tail.function->front().addArgument(
      MemRefType::get(ShapedType::kDynamic, b.getI32Type()), b.getLoc());
  Value zero = b.index(0).value;
  Value all = gpu::GridDimOp::create(b, gpu::Dimension::x);
  Value isLast = tile::ArriveOp::create(b, counter, zero, all, scratch);
  b.setInsertionPointToStart(scf::IfOp::create(b, isLast).thenBlock());
  Value count = b.index(blocks).value;
  auto loop = scf::ForOp::create(b, zero, count, b.index(1).value);
  moveBody(tail, loop.getBody());
  replaceAll<gpu::BlockIdOp>(loop.getBody(), loop.getInductionVar());
  // The next turn uses the same shared memory.
  b.setInsertionPoint(loop.getBody()->getTerminator());
  if (blocks > 1)
    b.barrier();
  absorb(head, tail);
  head.algorithm += ", then " + tail.algorithm;
  return true;
}

static int64_t launchedBlocks(const TileKernel &kernel, const Chip &chip) {
  int64_t blocks = *kernel.blocks.asConstant();
  return kernel.residentBlocks
             ? std::min(blocks, kernel.residentBlocks * chip.multiprocessors)
             : blocks;
}

bool raddle::placeBeside(TileKernel &first, TileKernel &second,
                         const Chip &chip) {
  // The one with more shared memory would halve the other's loads in flight.
  StringRef least = tile::TileDialect::kLeastBlocksAttr;
  auto [fewer, more] =
      std::minmax({numberOf(first, least), numberOf(second, least)});
  if (fewer == 1 && more > 1)
    return false;
  Block aside;
  TileBuilder b(first.function->getLoc(), first.function->getContext());
  b.setInsertionPointToStart(&aside);
  Val number = b.wrap(gpu::BlockIdOp::create(b, gpu::Dimension::x));
  // The second starts first, so that the other's loads hide its tail.
  int64_t boundary = launchedBlocks(second, chip);
  int64_t blocks = boundary + launchedBlocks(first, chip);
  auto branch = scf::IfOp::create(b, (number < b.index(boundary)).value,
                                  /*withElseRegion=*/true);
  for (auto [kernel, block, start] :
       {std::tuple(&second, branch.thenBlock(), int64_t{0}),
        std::tuple(&first, branch.elseBlock(), boundary)}) {
    b.setInsertionPointToStart(block);
    Val own = number - b.index(start);
    Val count = b.index(launchedBlocks(*kernel, chip));
    moveBody(*kernel, block);
    replaceAll<gpu::BlockIdOp>(block, own.value);
    replaceAll<gpu::GridDimOp>(block, count.value);
  }
  Block &entry = first.function->front();
  entry.getOperations().splice(entry.begin(), aside.getOperations());
  absorb(first, second);
  setNumber(first, least, fewer);
  first.blocks = first.blocks.context().constant(blocks);
  first.residentBlocks = 0;
  first.algorithm += ", beside " + second.algorithm;
  return true;
}
