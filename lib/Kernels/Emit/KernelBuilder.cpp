#include "KernelBuilder.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace raddle;

using Kind = KernelParameter::Kind;

static Type bufferOf(Type element) {
  return MemRefType::get(ShapedType::kDynamic, element);
}

KernelBuilder::KernelBuilder(Problem &problem, StringRef algorithm,
                             ScheduleAttr schedule)
    : TileBuilder(problem.op.getLoc(), problem.op.getContext()),
      problem(problem), schedule(schedule),
      threads(kWarpSize * computeProduct(schedule.getWarps())),
      sharedInUse(problem.sharing.sharedBase) {
  kernel.algorithm = algorithm;
  kernel.schedule = schedule;
  kernel.function =
      gpu::GPUFuncOp::create(*this, "kernel", getFunctionType({}, {}));
  gpu::GPUFuncOp function = *kernel.function;
  function->setAttr(gpu::GPUDialect::getKernelFuncAttrName(), getUnitAttr());
  function.setKnownBlockSizeAttr(
      getDenseI32ArrayAttr({static_cast<int32_t>(threads), 1, 1}));
  setInsertionPointToStart(&function.front());
}

Val KernelBuilder::grid(Expr blocks) {
  kernel.blocks = blocks;
  return wrap(gpu::BlockIdOp::create(*this, gpu::Dimension::x));
}

Val KernelBuilder::keepResident(int64_t blocks) {
  kernel.residentBlocks = blocks;
  kernel.function.get()->setAttr(tile::TileDialect::kLeastBlocksAttr,
                                 getI64IntegerAttr(blocks));
  return wrap(gpu::GridDimOp::create(*this, gpu::Dimension::x));
}

void KernelBuilder::limitRegisters(int64_t count) {
  constexpr int64_t kRegistersPerMultiprocessor = 1 << 16;
  if (int64_t blocks = kRegistersPerMultiprocessor / (count * threads);
      blocks > 1)
    kernel.function.get()->setAttr(tile::TileDialect::kLeastBlocksAttr,
                                   getI64IntegerAttr(blocks));
}

void KernelBuilder::awaitEarlierLaunches() {
  if (problem.chip.hasDependentLaunch)
    tile::AwaitLaunchesOp::create(*this);
}

Value KernelBuilder::addParameter(KernelParameter parameter, Type type) {
  Block &entry = kernel.function->front();
  for (auto [known, argument] :
       llvm::zip_equal(kernel.parameters, entry.getArguments()))
    if (parameter.kind != Kind::Scratch && known == parameter)
      return argument;
  kernel.parameters.push_back(std::move(parameter));
  return entry.addArgument(type, getLoc());
}

Val KernelBuilder::size(Expr expr) {
  held.append({expr, expr * -1});
  if (std::optional<int64_t> constant = expr.asConstant())
    return index(*constant);
  return wrap(addParameter({.kind = Kind::Size, .size = expr}, getIndexType()));
}

void KernelBuilder::holdOffsetsOf(Value tensor) {
  held.append({problem.sizes.elementsOf(tensor), problem.spanOf(tensor)});
}

Value KernelBuilder::buffer(Value tensor) {
  holdOffsetsOf(tensor);
  return addParameter({.kind = Kind::Tensor, .tensor = tensor},
                      bufferOf(tensorType(tensor).getElementType()));
}

Value KernelBuilder::tensorMap(Value tensor, const TensorMap &map) {
  holdOffsetsOf(tensor);
  return addParameter({.kind = Kind::TensorMap, .tensor = tensor, .map = map},
                      getType<tile::TensorMapType>());
}

Value KernelBuilder::scratch(Expr elements, Type element) {
  // A call makes room for all variants, and a split one runs only small calls.
  if (Expr excess = problem.guard.excess)
    elements = elements * max(excess * -1 + 1, problem.exprs().constant(0));
  return addParameter(
      {.kind = Kind::Scratch, .size = elements * tile::bytesOf(element)},
      bufferOf(element));
}

Value KernelBuilder::counters(Expr count) {
  return addParameter({.kind = Kind::Counters, .size = count * 4},
                      bufferOf(getI32Type()));
}

void KernelBuilder::report(Val condition, Operation *op, StringRef message) {
  Value status = addParameter({.kind = Kind::Status}, bufferOf(getI32Type()));
  std::string text =
      ("'" + op->getName().getStringRef() + "' op " + message).str();
  Value code = addParameter(
      {.kind = Kind::StatusCode, .tensor = op->getResult(0), .message = text},
      getIndexType());
  tile::ReportOp::create(*this, status, code, condition.value);
}

int64_t KernelBuilder::allocateShared(int64_t bytes) {
  int64_t offset = sharedInUse;
  sharedInUse += roundUp(bytes, 128);
  kernel.sharedBytes = std::max(kernel.sharedBytes, sharedInUse);
  return offset;
}

int64_t KernelBuilder::allocateBarriers(int64_t count) {
  if (!nextBarrier)
    nextBarrier = allocateShared(tile::kSwizzleAlignment);
  return std::exchange(*nextBarrier, *nextBarrier + 8 * count);
}

bool KernelBuilder::Roles::fit(int64_t resident) const {
  // ptxas wants room for the widest instruction even before `setmaxnreg`.
  constexpr int64_t kBesideAccumulators = 30;
  return resident <= mostResident &&
         widest / 2 + kBesideAccumulators <=
             tile::equalRegisters(consumers, resident) &&
         registers <=
             tile::consumerRegisters(consumers, resident, producerRegisters);
}

void KernelBuilder::specialize(Roles roles, function_ref<void()> produce,
                               function_ref<void(Val)> consume,
                               function_ref<void(Val)> help) {
  threads = tile::kWarpgroup * kWarpSize;
  auto op = tile::SpecializeOp::create(*this, roles.producerRegisters);
  createBlock(&op.getProducer());
  produce();
  tile::YieldOp::create(*this, ValueRange());
  auto build = [&](Region &region, function_ref<void(Val)> role) {
    role(wrap(
        createBlock(&region, {}, getIndexType(), getLoc())->getArgument(0)));
    tile::YieldOp::create(*this, ValueRange());
  };
  build(op.getConsumer(), consume);
  if (help)
    build(op.getHelper(), help);
  setInsertionPointAfter(op);

  int64_t resident =
      std::clamp<int64_t>(problem.chip.sharedBytesPerMultiprocessor /
                              (kernel.sharedBytes + kDriverSharedBytes),
                          1, 4);
  while (resident > 1 && !roles.fit(resident))
    --resident;
  kernel.residentBlocks = resident;
  gpu::GPUFuncOp function = *kernel.function;
  function->setAttr(tile::TileDialect::kLeastBlocksAttr,
                    getI64IntegerAttr(resident));
  function.setKnownBlockSizeAttr(getDenseI32ArrayAttr(
      {static_cast<int32_t>(threads * (roles.consumers + 1)), 1, 1}));
}

int64_t KernelBuilder::releaseShared() {
  barrier();
  return std::exchange(sharedInUse, problem.sharing.sharedBase);
}

void KernelBuilder::bind(Expr variable, Val value) {
  bindings[variable.id()] = value;
}

InFlightDiagnostic KernelBuilder::refuse(Operation *op) {
  InFlightDiagnostic diagnostic = op->emitOpError();
  if (std::exchange(hasFailed, true))
    diagnostic.abandon();
  return diagnostic;
}

int64_t KernelBuilder::chooseIndexBits() {
  problem.op.getBody()->walk([&](Operation *op) {
    for (Value result : op->getResults())
      if (isa<RankedTensorType>(result.getType()))
        held.push_back(problem.sizes.elementsOf(result));
  });
  Exprs doubtful;
  for (Expr size : held) {
    Interval range = size.range();
    if (range.lower > Guard::kSmall)
      return 64;
    if (range.upper > Guard::kSmall && !llvm::is_contained(doubtful, size))
      doubtful.push_back(size);
  }
  // A guard for this alone would cost a second kernel.
  if (!doubtful.empty() && problem.guard.empty())
    return 64;
  for (Expr size : doubtful)
    if (!llvm::is_contained(problem.guard.small, size))
      problem.guard.small.push_back(size);
  return 32;
}

FailureOr<TileKernel> KernelBuilder::finish() {
  if (kernel.sharedBytes > problem.chip.sharedBytesPerBlock)
    refuse(problem.op) << "needs " << kernel.sharedBytes
                       << " bytes of shared memory with " << schedule
                       << ", but " << problem.chip.name << " has "
                       << problem.chip.sharedBytesPerBlock;
  if (hasFailed)
    return failure();
  gpu::ReturnOp::create(*this);
  gpu::GPUFuncOp function = *kernel.function;
  if (!tile::awaitsLaunches(function)) {
    setInsertionPointToStart(&function.front());
    awaitEarlierLaunches();
  }
  function.setType(getFunctionType(function.front().getArgumentTypes(), {}));
  function->setAttr(tile::TileDialect::kIndexBitsAttr,
                    getI64IntegerAttr(chooseIndexBits()));
  kernel.guard = problem.guard;
  return std::move(kernel);
}
