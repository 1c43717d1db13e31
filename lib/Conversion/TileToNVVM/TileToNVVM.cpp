// The pass, control flow, and the ops that need no more than a line.

#include "Lowering.h"

#include "raddle/Conversion/TileToNVVM/Passes.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/BinaryFormat/Dwarf.h"

namespace raddle {
#define GEN_PASS_DEF_CONVERTTILETONVVM
#include "raddle/Conversion/TileToNVVM/Passes.h.inc"
} // namespace raddle

using namespace mlir;
using namespace raddle;
using namespace raddle::tile;

static constexpr unsigned kGlobalSpace = 1;
static constexpr unsigned kSharedSpace = 3;

//===----------------------------------------------------------------------===//
// Control flow
//===----------------------------------------------------------------------===//

/// Whether a value of `type` crosses blocks as whole words.
static bool travelsPacked(Lowering &l, Type type) {
  Type element = l.scalarType(type);
  return !element.isInteger(1) && bytesOf(element) < 4 &&
         Distribution(type).registers().size() * bytesOf(element) % 4 == 0;
}

static Values flatten(Lowering &l, ValueRange sources) {
  Values values;
  for (Value source : sources)
    values.append(
        travelsPacked(l, source.getType())
            ? l.pack(l.registersOf(source), l.scalarType(source.getType()))
            : l.valuesOf(source));
  return values;
}

static void defineFlattened(Lowering &l, ValueRange sources,
                            ValueRange values) {
  for (Value source : sources) {
    Type element = l.scalarType(source.getType());
    size_t count = Distribution(source.getType()).registers().size();
    if (travelsPacked(l, source.getType())) {
      count = count * bytesOf(element) / 4;
      l.define(source, l.unpack(values.take_front(count), element));
    } else {
      l.define(source, values.take_front(count));
    }
    values = values.drop_front(count);
  }
}

/// What `block` yields; nothing after a failure.
static Values lowerRegion(Lowering &l, Block *block) {
  if (block)
    l.lowerBlock(*block);
  return block && !l.hasFailed ? flatten(l, block->back().getOperands())
                               : Values();
}

static void lower(Lowering &l, scf::ForOp op) {
  if (op.getUnsignedCmp()) {
    l.refuse(op) << "must compare signed numbers in a kernel";
    return;
  }
  Values results =
      l.loop(l.valueOf(op.getLowerBound()), l.valueOf(op.getUpperBound()),
             l.valueOf(op.getStep()), flatten(l, op.getInitArgs()),
             [&](Value counter, ValueRange carried) {
               l.define(op.getInductionVar(), counter);
               defineFlattened(l, op.getRegionIterArgs(), carried);
               return lowerRegion(l, op.getBody());
             });
  defineFlattened(l, op.getResults(), results);
}

static void lower(Lowering &l, scf::WhileOp op) {
  if (!llvm::hasSingleElement(*op.getAfterBody()) ||
      !llvm::equal(op.getYieldOp().getResults(), op.getAfterArguments())) {
    l.refuse(op) << "must do all its work before its condition";
    return;
  }
  Values results =
      l.repeatWhile(flatten(l, op.getInits()), [&](ValueRange carried) {
        defineFlattened(l, op.getBeforeArguments(), carried);
        return lowerRegion(l, op.getBeforeBody());
      });
  if (!l.hasFailed)
    defineFlattened(l, op.getResults(), results);
}

static void lower(Lowering &l, scf::IfOp op) {
  Values results = l.branch(
      l.valueOf(op.getCondition()),
      [&] { return lowerRegion(l, op.thenBlock()); },
      [&] { return lowerRegion(l, op.elseBlock()); });
  if (!l.hasFailed)
    defineFlattened(l, op.getResults(), results);
}

//===----------------------------------------------------------------------===//
// Small ops
//===----------------------------------------------------------------------===//

namespace raddle::tile {

static void lower(Lowering &l, IotaOp op) {
  Distribution distribution(op.getType());
  int64_t axis = op.getAxisAttr().getInt();
  auto run = static_cast<int64_t>(op.getRun());
  Value origin = l.originOf(distribution, axis);
  if (origin)
    origin = l.resize(origin, l.indexType, /*isSigned=*/false);
  Registers registers;
  for (Point point : distribution.registers())
    registers.push_back({origin, point[axis] / run * run});
  l.define(op, registers);
}

static void rename(Lowering &l, Value from, Value to, Point offset) {
  auto numbers =
      Distribution(from.getType()).locate(Distribution(to.getType()), offset);
  l.define(to, pick(l.registersOf(from), numbers.value()));
}

static void lower(Lowering &l, BroadcastOp op) {
  rename(l, op.getInput(), op, {0, 0});
}

static void lower(Lowering &l, ScalarOp op) {
  l.define(op, l.registersOf(op.getInput()));
}

static void lower(Lowering &l, SliceOp op) {
  rename(l, op.getInput(), op,
         {op.getRowAttr().getInt(), op.getColAttr().getInt()});
}

static void lower(Lowering &l, RelabelOp op) {
  l.define(op, l.registersOf(op.getInput()));
}

static void lower(Lowering &l, SharedOp op) {
  l.define(op, l.registersOf(op.getOffset()));
}

static void lower(Lowering &l, CommitOp) {
  NVVM::CpAsyncCommitGroupOp::create(l);
}

static void lower(Lowering &l, WaitOp op) {
  NVVM::CpAsyncWaitGroupOp::create(l, op.getPending());
}

/// The op around it takes its operands.
static void lower(Lowering &, YieldOp) {}

static void lower(Lowering &l, gpu::BarrierOp) { l.barrier(); }

static void lower(Lowering &l, WarpBarrierOp) {
  NVVM::SyncWarpOp::create(l, l.i32(-1));
}

static void lower(Lowering &l, gpu::BlockIdOp op) {
  Type i32 = l.getI32Type();
  Value id;
  if (op.getDimension() == gpu::Dimension::x)
    id = NVVM::BlockIdXOp::create(l, i32);
  // Plans launch grids of one dimension.
  l.define(op, Registers{{id ? l.resize(id, l.indexType, false) : id}});
}

static void lower(Lowering &l, gpu::GridDimOp op) {
  if (op.getDimension() != gpu::Dimension::x)
    return l.define(op, Registers{{Value(), 1}});
  Value blocks = NVVM::GridDimXOp::create(l, l.getI32Type());
  l.define(op, l.resize(blocks, l.indexType, false));
}

} // namespace raddle::tile

template <typename... TileOps>
static void lowerAmong(Lowering &l, Operation *op) {
  TypeSwitch<Operation *>(op)
      .Case<TileOps..., gpu::BarrierOp, gpu::BlockIdOp, gpu::GridDimOp,
            scf::ForOp, scf::WhileOp, scf::IfOp>(
          [&](auto typed) { lower(l, typed); })
      .Default([&](auto) { l.hasFailed |= failed(lowerElementwise(l, op)); });
}

static bool isSupported(Operation *op, const Chip &chip) {
  if (isa<WgmmaOp, WgmmaWaitOp>(op))
    return chip.mma == Mma::Warpgroup;
  if (auto load = dyn_cast<TmaLoadOp>(op);
      (load && load.getPair()) || op->hasTrait<NeedsTensorMemory>())
    return chip.mma == Mma::TensorMemory;
  if (isa<ScaledMmaOp>(op))
    return chip.hasScaledMma && chip.mma == Mma::Warp;
  if (isa<ClusterBarrierOp, ClusterExchangeInitOp, ClusterGatherOp>(op))
    return chip.clusterBlocks > 1;
  return (chip.hasTma || !op->hasTrait<NeedsTma>()) &&
         (chip.hasDependentLaunch || !isa<AwaitLaunchesOp>(op));
}

void Lowering::lowerBlock(Block &block) {
  Location outer = getLoc();
  for (Operation &op : block.without_terminator()) {
    if (hasFailed)
      return;
    setLoc(op.getLoc());
    if (!isSupported(&op, chip))
      refuse(&op) << "is not supported on " << chip.name;
    else
      lowerAmong<
#define GET_OP_LIST
#include "raddle/Dialect/Tile/TileOps.cpp.inc"
          >(*this, &op);
  }
  setLoc(outer);
}

//===----------------------------------------------------------------------===//
// The pass
//===----------------------------------------------------------------------===//

/// Unrolling makes every register of a tile, and a vector access uses the
/// address of only its first.
static void eraseDeadOps(LLVM::LLVMFuncOp function) {
  for (Block &block : llvm::reverse(function.getBody()))
    for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
      if (op.use_empty() && isOpTriviallyDead(&op))
        op.erase();
}

/// Makes each op's source line a `.loc` directive, which changes no code. Of an
/// inlined call, that is the line in the callee.
static void addLineTable(LLVM::LLVMFuncOp function) {
  using namespace LLVM;
  MLIRContext *context = function.getContext();
  auto fileOf = [&](FileLineColLoc place) {
    // PTX has no way to write a quote in a string.
    std::string name = place.getFilename().str();
    llvm::replace(name, '"', '\'');
    return DIFileAttr::get(context, name, "");
  };
  auto home = function.getLoc()->findInstanceOf<FileLineColLoc>();
  if (!home)
    return;
  auto distinct = [&] { return DistinctAttr::create(UnitAttr::get(context)); };
  auto unit = DICompileUnitAttr::get(
      distinct(), llvm::dwarf::DW_LANG_C, fileOf(home),
      StringAttr::get(context, "Raddle"),
      /*isOptimized=*/true, DIEmissionKind::DebugDirectivesOnly);
  auto scope = DISubprogramAttr::get(
      context, distinct(), unit, fileOf(home), function.getNameAttr(),
      function.getNameAttr(), fileOf(home), home.getLine(), home.getLine(),
      DISubprogramFlags::Definition | DISubprogramFlags::Optimized,
      DISubroutineTypeAttr::get(context, {}), {}, {});
  DenseMap<Location, LocationAttr> scoped;
  function.getBody().walk([&](Operation *op) {
    LocationAttr &loc = scoped[op->getLoc()];
    if (!loc) {
      auto place = op->getLoc()->findInstanceOf<FileLineColLoc>();
      place = place ? place : home;
      loc = FusedLoc::get(
          context, {place},
          DILexicalBlockFileAttr::get(context, scope, fileOf(place), 0));
    }
    op->setLoc(loc);
  });
  function->setLoc(FusedLoc::get(context, {home}, scope));
}

/// Without `grid_constant`, LLVM would copy the map to local memory.
static void passByValue(LLVM::LLVMFuncOp function, BlockArgument map) {
  Builder b(function.getContext());
  function.setArgAttrs(
      map.getArgNumber(),
      {b.getNamedAttr(
           LLVM::LLVMDialect::getByValAttrName(),
           TypeAttr::get(LLVM::LLVMArrayType::get(b.getI8Type(), 128))),
       b.getNamedAttr(LLVM::LLVMDialect::getAlignAttrName(),
                      b.getI64IntegerAttr(64)),
       b.getNamedAttr(NVVM::NVVMDialect::getGridConstantAttrName(),
                      b.getUnitAttr())});
}

static LogicalResult lowerKernel(gpu::GPUFuncOp kernel, const Chip &chip,
                                 LLVM::GlobalOp sharedMemory) {
  std::optional<ArrayRef<int32_t>> threads = kernel.getKnownBlockSize();
  if (!kernel.isKernel() || !threads || !kernel.getBody().hasOneBlock() ||
      kernel.getNumArguments() != kernel.front().getNumArguments())
    return kernel.emitOpError() << "must be a kernel of one block, with a "
                                   "known_block_size and no attributions";
  ImplicitLocOpBuilder b(kernel.getLoc(), kernel);
  Type indexType = b.getIntegerType(indexBitsOf(kernel));
  SmallVector<Type> parameters;
  for (Type type : kernel.getArgumentTypes()) {
    if (isa<TensorMapType>(type) && chip.hasTma) {
      parameters.push_back(LLVM::LLVMPointerType::get(b.getContext()));
      continue;
    }
    if (!isa<MemRefType, IndexType>(type))
      return kernel.emitOpError()
             << "takes buffers and indices, but has a " << type;
    parameters.push_back(type.isIndex() ? indexType
                                        : LLVM::LLVMPointerType::get(
                                              b.getContext(), kGlobalSpace));
  }
  auto function = LLVM::LLVMFuncOp::create(
      b, kernel.getName(),
      LLVM::LLVMFunctionType::get(b.getType<LLVM::LLVMVoidType>(), parameters));
  function->setAttr(NVVM::NVVMDialect::getKernelFuncAttrName(),
                    b.getUnitAttr());
  function->setAttr(NVVM::NVVMDialect::getReqntidAttrName(),
                    kernel.getKnownBlockSizeAttr());
  // Set it even for 1, or else ptxas spills a few registers to fit one more
  // block.
  function->setAttr(
      NVVM::NVVMDialect::getMinctasmAttrName(),
      b.getI32IntegerAttr(static_cast<int32_t>(leastBlocksOf(kernel))));
  Block *entry = function.addEntryBlock(b);
  b.setInsertionPointToStart(entry);

  Lowering l(kernel.getLoc(), entry, chip, indexType,
             LLVM::AddressOfOp::create(b, sharedMemory));
  l.startsEarly = awaitsLaunches(kernel);
  SmallVector<Value> maps;
  for (auto [source, parameter] :
       llvm::zip_equal(kernel.getArguments(), entry->getArguments())) {
    l.define(source, parameter);
    if (isa<TensorMapType>(source.getType()))
      passByValue(function, cast<BlockArgument>(maps.emplace_back(parameter)));
  }
  prefetchTensorMaps(l, maps);
  l.lowerBlock(kernel.front());
  if (l.hasFailed) {
    function.erase();
    return failure();
  }
  LLVM::ReturnOp::create(l, ValueRange());
  eraseDeadOps(function);
  addLineTable(function);
  kernel.erase();
  return success();
}

namespace {

struct ConvertTileToNVVM
    : raddle::impl::ConvertTileToNVVMBase<ConvertTileToNVVM> {
  void runOnOperation() override {
    gpu::GPUModuleOp module = getOperation();
    auto target = module->getAttrOfType<StringAttr>(TileDialect::kTargetAttr);
    auto kernels = llvm::to_vector(module.getOps<gpu::GPUFuncOp>());
    if (!target || kernels.empty())
      return;
    const Chip *chip = lookupChip(target, module.getLoc());
    if (!chip)
      return signalPassFailure();
    auto b = OpBuilder::atBlockBegin(module.getBody());
    module.setTargetsAttr(b.getArrayAttr(NVVM::NVVMTargetAttr::get(
        &getContext(), /*optLevel=*/2, "nvptx64-nvidia-cuda", chip->name,
        "+ptx" + std::to_string(chip->ptxVersion))));
    auto sharedMemory = LLVM::GlobalOp::create(
        b, module.getLoc(), LLVM::LLVMArrayType::get(b.getI8Type(), 0),
        /*isConstant=*/false, LLVM::Linkage::External, "shared_memory",
        /*value=*/nullptr, /*alignment=*/1024, kSharedSpace);
    for (gpu::GPUFuncOp kernel : kernels)
      if (failed(lowerKernel(kernel, *chip, sharedMemory)))
        return signalPassFailure();
  }
};

} // namespace
