#include "ExportPlan.h"

#include "raddle/Artifact/Placeholders.h"
#include "raddle/Compiler/SourcePaths.h"
#include "raddle/Dialect/Plan/PlanOps.h"
#include "raddle/Dialect/Tile/TileOps.h"
#include "raddle/Target/ElementTypes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::artifact;

using ExprOp = artifact::Expr::Op;

template <typename T>
static uint32_t append(std::vector<T> &all, T item) {
  all.push_back(std::move(item));
  return all.size() - 1;
}

/// What a message about `loc` starts with.
static std::string prefixOf(Location loc) {
  auto place = loc->findInstanceOf<FileLineColLoc>();
  if (!place)
    return "";
  return llvm::formatv("{0}:{1}:{2}: ", shortenPath(place.getFilename()),
                       place.getLine(), place.getColumn());
}

/// Of a splat, one element.
static FailureOr<Weight> exportWeight(Location loc, ElementsAttr value) {
  Weight weight;
  ArrayRef<char> data;
  int64_t count = value.getNumElements();
  if (auto resource = dyn_cast<DenseResourceElementsAttr>(value)) {
    weight.name = resource.getRawHandle().getKey();
    data = resource.getData();
  } else if (auto dense = dyn_cast<DenseIntOrFPElementsAttr>(value);
             dense && count) {
    count = dense.isSplat() ? 1 : count;
    data = dense.getRawData();
    // MLIR packs booleans into bits, and a kernel reads bytes.
    if (value.getElementType().isInteger(1)) {
      auto flags = dense.value_begin<bool>();
      auto bytes = std::make_shared<std::vector<char>>(flags, flags + count);
      data = *bytes;
      weight.owner = bytes;
    }
  }
  int64_t expected = count * tile::bytesOf(value.getElementType());
  if (std::ssize(data) != expected)
    return emitError(loc) << "a constant of " << value.getType() << " needs "
                          << expected << " bytes of dense data, but has "
                          << data.size();
  weight.data = std::as_bytes(std::span(data.data(), data.size()));
  return weight;
}

namespace {

/// What the functions of a program share.
struct ProgramState {
  Program program;
  DenseMap<Attribute, uint32_t> weights;
  llvm::StringMap<std::pair<uint32_t, FunctionOpInterface>> kernels;
};

class FunctionExporter {
public:
  explicit FunctionExporter(ProgramState &state) : state(state) {
    function.workspaceBytes = function.counterBytes = constant(0);
  }

  LogicalResult add(Operation *op) {
    if (failed(checkExportable(op)))
      return failure();
    return TypeSwitch<Operation *, LogicalResult>(op)
        .Case([&](plan::WeightOp weight) { return addWeight(weight); })
        .Case([&](plan::ArgumentOp argument) { return addArgument(argument); })
        .Case<plan::ResultOp, plan::WorkspaceOp, plan::CountersOp,
              plan::StatusOp, plan::TensorMapOp, plan::CheckOp, plan::LaunchOp>(
            [&](auto typed) {
              record(typed);
              return success();
            })
        .Default([&](Operation *) { return addArithmetic(op); });
  }

  Function function;

private:
  ExprId expr(ExprOp op, int64_t lhs, int64_t rhs = 0) {
    return append(function.exprs, {op, lhs, rhs});
  }
  ExprId constant(int64_t value) { return expr(ExprOp::Constant, value); }
  uint32_t idOf(Value value) const { return ids.at(value); }
  std::vector<ExprId> idsOf(ValueRange values) const {
    std::vector<ExprId> all;
    for (Value value : values)
      all.push_back(idOf(value));
    return all;
  }
  void addBuffer(Value buffer, Buffer::Kind kind, uint32_t index = 0) {
    ids[buffer] = append(function.buffers, {kind, index});
  }

  /// What the verifier allows, but only an edited plan has.
  LogicalResult checkExportable(Operation *op) {
    Type element = TypeSwitch<Operation *, Type>(op)
                       .Case([](plan::ArgumentOp argument) {
                         return getElementTypeOrSelf(argument.getTensorType());
                       })
                       .Case([](plan::WeightOp weight) {
                         return weight.getValue().getElementType();
                       })
                       .Case<plan::ResultOp, plan::TensorMapOp>(
                           [](auto typed) { return typed.getElement(); })
                       .Default(Type());
    // Only f64 weights are read by kernels alone.
    if (element && !toElementType(element) &&
        !(isa<plan::WeightOp>(op) && element.isF64()))
      return op->emitOpError() << "cannot have elements of " << element;
    if (!llvm::all_of(op->getOperands(),
                      [&](Value operand) { return ids.contains(operand); }))
      return op->emitOpError() << "uses a value before its definition";
    auto launch = dyn_cast<plan::LaunchOp>(op);
    if (!launch)
      return success();
    FunctionOpInterface code = state.kernels.lookup(launch.getKernel()).second;
    if (!code)
      return launch.emitOpError() << "needs a gpu.module, but "
                                  << launch.getKernelAttr() << " is a binary";
    auto fits = [](Type given, Type taken) {
      return given.isIndex() ==
             (taken.isIndex() || taken.isInteger(32) || taken.isInteger(64));
    };
    if (!llvm::equal(launch.getArguments().getTypes(), code.getArgumentTypes(),
                     fits))
      return launch.emitOpError()
             << "passes " << launch.getArguments().getTypes() << ", but "
             << launch.getKernelAttr() << " takes " << code.getArgumentTypes();
    return success();
  }

  std::optional<ExprId> compare(arith::CmpIOp op) {
    using enum arith::CmpIPredicate;
    ExprId lhs = idOf(op.getLhs()), rhs = idOf(op.getRhs());
    arith::CmpIPredicate predicate = op.getPredicate();
    if (predicate == eq || predicate == ne) {
      ExprId same = expr(ExprOp::Equal, lhs, rhs);
      return predicate == eq ? same : expr(ExprOp::Not, same);
    }
    if (!op.getLhs().getType().isIndex() ||
        !llvm::is_contained({sle, sgt, sge, slt}, predicate))
      return std::nullopt;
    if (predicate == sge || predicate == slt)
      std::swap(lhs, rhs);
    ExprId ordered = expr(ExprOp::LessEqual, lhs, rhs);
    return predicate == sle || predicate == sge ? ordered
                                                : expr(ExprOp::Not, ordered);
  }

  /// Takes what the lowering writes, and what MLIR's folds make of that.
  LogicalResult addArithmetic(Operation *op) {
    auto binary = [&](ExprOp kind) {
      return expr(kind, idOf(op->getOperand(0)), idOf(op->getOperand(1)));
    };
    using namespace arith;
    Type type = op->getNumResults() == 1 ? op->getResult(0).getType() : Type();
    bool isLogic = isa<AndIOp, OrIOp, XOrIOp, CmpIOp, plan::IsAlignedOp>(op);
    if (!type || !(type.isInteger(1) ? isLogic || isa<ConstantOp>(op)
                                     : type.isIndex() && !isLogic))
      return op->emitOpError() << "has no place in an artifact";
    std::optional<ExprId> id =
        TypeSwitch<Operation *, std::optional<ExprId>>(op)
            .Case([&](ConstantOp number) {
              return constant(cast<IntegerAttr>(number.getValue())
                                  .getValue()
                                  .getZExtValue());
            })
            .Case([&](AddIOp) { return binary(ExprOp::Add); })
            .Case([&](MulIOp) { return binary(ExprOp::Mul); })
            .Case([&](FloorDivSIOp) { return binary(ExprOp::FloorDiv); })
            .Case([&](RemSIOp) { return binary(ExprOp::Mod); })
            .Case([&](MinSIOp) { return binary(ExprOp::Min); })
            .Case([&](MaxSIOp) { return binary(ExprOp::Max); })
            .Case([&](AndIOp) { return binary(ExprOp::And); })
            .Case([&](XOrIOp) {
              return expr(ExprOp::Not, binary(ExprOp::Equal));
            })
            .Case([&](OrIOp) { return binary(ExprOp::Max); })
            .Case([&](SubIOp difference) {
              ExprId negated =
                  expr(ExprOp::Mul, idOf(difference.getRhs()), constant(-1));
              return expr(ExprOp::Add, idOf(difference.getLhs()), negated);
            })
            .Case([&](CmpIOp comparison) { return compare(comparison); })
            .Case([&](plan::SizeOp size) {
              return expr(size.getStride() ? ExprOp::ArgumentStride
                                           : ExprOp::ArgumentSize,
                          function.buffers[idOf(size.getArgument())].index,
                          size.getDimAttr().getInt());
            })
            .Case([&](plan::IsAlignedOp test) {
              return expr(ExprOp::IsAligned, idOf(test.getBuffer()),
                          test.getBytesAttr().getInt());
            })
            .Case([&](plan::StatusCodeOp code) {
              return constant(1 + append(state.program.statusMessages,
                                         prefixOf(code.getLoc()) +
                                             code.getMessage().str()));
            })
            .Default(std::nullopt);
    if (!id)
      return op->emitOpError() << "has no place in an artifact";
    ids[op->getResult(0)] = *id;
    return success();
  }

  /// The position of `value` among the weights; none after an error.
  std::optional<uint32_t> store(Location loc, ElementsAttr value) {
    if (!state.weights.contains(value)) {
      FailureOr<Weight> weight = exportWeight(loc, value);
      if (failed(weight))
        return std::nullopt;
      state.weights[value] = append(state.program.weights, *weight);
    }
    return state.weights.at(value);
  }

  LogicalResult addWeight(plan::WeightOp op) {
    ElementsAttr value = op.getValue();
    if (isa<SplatElementsAttr>(value) && value.getNumElements() > 1)
      return op.emitOpError()
             << "is a splat, which kernels do not read from memory";
    std::optional<uint32_t> position = store(op.getLoc(), value);
    if (position)
      addBuffer(op, Buffer::Kind::Weight, *position);
    return success(position.has_value());
  }

  LogicalResult addArgument(plan::ArgumentOp op) {
    auto type = cast<RankedTensorType>(op.getTensorType());
    Tensor tensor = {*toElementType(type.getElementType()),
                     {},
                     static_cast<uint32_t>(op.getAlign())};
    auto describe = [&](ArrayRef<int64_t> declared, ExprOp given) {
      std::vector<ExprId> all;
      for (int64_t number : declared)
        all.push_back(
            ShapedType::isStatic(number)
                ? constant(number)
                : expr(given, std::ssize(function.arguments), std::ssize(all)));
      return all;
    };
    tensor.shape = describe(type.getShape(), ExprOp::ArgumentSize);
    if (StridedLayoutAttr layout = op.getStridesAttr())
      tensor.strides = describe(layout.getStrides(), ExprOp::ArgumentStride);
    tensor.takesUnsigned = op.getTakesUnsigned();
    tensor.name = op.getTensorName().value_or("");
    if (ElementsAttr value = op.getInitialValueAttr()) {
      tensor.initialValue = store(op.getLoc(), value);
      if (!tensor.initialValue)
        return failure();
    }
    addBuffer(op, Buffer::Kind::Argument, append(function.arguments, tensor));
    return success();
  }

  void record(plan::ResultOp op) {
    Tensor tensor = {*toElementType(op.getElement()), idsOf(op.getSizes()),
                     static_cast<uint32_t>(op.getAlign())};
    tensor.inPlace = op.getInPlace();
    tensor.name = op.getTensorName().value_or("");
    addBuffer(op, Buffer::Kind::Result, append(function.results, tensor));
  }

  void record(plan::WorkspaceOp op) {
    function.workspaceBytes =
        expr(ExprOp::Max, function.workspaceBytes, idOf(op.getEnd()));
    addBuffer(op, Buffer::Kind::Workspace, idOf(op.getOffset()));
  }

  void record(plan::CountersOp op) {
    function.counterBytes =
        expr(ExprOp::Max, function.counterBytes, idOf(op.getBytes()));
    addBuffer(op, Buffer::Kind::Counters);
  }

  void record(plan::StatusOp op) { addBuffer(op, Buffer::Kind::Status); }

  void record(plan::TensorMapOp op) {
    artifact::TensorMap map = {
        .buffer = idOf(op.getBuffer()),
        .type = *toElementType(op.getElement()),
        .offset = idOf(op.getOffset()),
        .sizes = idsOf(op.getSizes()),
        .strides = idsOf(op.getStrides()),
        .box = std::vector<uint32_t>(op.getBox().begin(), op.getBox().end()),
        .swizzleBytes = static_cast<uint32_t>(op.getSwizzle()),
        .roundsToTf32 = op.getTf32()};
    ids[op] = append(function.tensorMaps, std::move(map));
  }

  void record(plan::CheckOp op) {
    function.checks.push_back(
        {idOf(op.getCondition()),
         escapeBraces(prefixOf(op.getLoc())) + op.getMessage().str(),
         idsOf(op.getValues())});
  }

  void record(plan::LaunchOp op) {
    auto [number, code] = state.kernels.at(op.getKernel());
    uint32_t &sharedBytes = state.program.kernels[number].sharedBytes;
    sharedBytes = std::max<uint32_t>(sharedBytes, op.getSharedBytes());
    ExprId one = constant(1);
    Launch launch = {number,
                     op.getGuard() ? idOf(op.getGuard()) : one,
                     {idOf(op.getBlocks()), one, one}};
    launch.clusterSize = op.getCluster();
    launch.residentBlocks = op.getResident();
    launch.isDependent = op.getDependent();
    for (auto [argument, type] :
         llvm::zip_equal(op.getArguments(), code.getArgumentTypes())) {
      auto kind = KernelArgument::Kind::Buffer;
      if (isa<plan::TensorMapType>(argument.getType()))
        kind = KernelArgument::Kind::TensorMap;
      else if (type.isIntOrIndex())
        kind = type.isInteger(32) ||
                       (type.isIndex() && tile::indexBitsOf(code) == 32)
                   ? KernelArgument::Kind::Int32
                   : KernelArgument::Kind::Int64;
      launch.arguments.push_back({kind, idOf(argument)});
    }
    function.launches.push_back(std::move(launch));
  }

  ProgramState &state;
  /// The expression of a number, or the position of a buffer or a map.
  DenseMap<Value, uint32_t> ids;
};

} // namespace

FailureOr<Program> raddle::exportPlan(ModuleOp lowered) {
  ProgramState state;
  state.program.target =
      lowered->getAttrOfType<StringAttr>(plan::PlanDialect::kTargetAttr).str();
  for (auto module : lowered.getOps<gpu::GPUModuleOp>()) {
    auto code = module.lookupSymbol<FunctionOpInterface>(module.getName());
    DenseI32ArrayAttr threads;
    if (auto draft = dyn_cast_if_present<gpu::GPUFuncOp>(code.getOperation()))
      threads = draft.getKnownBlockSizeAttr();
    else if (code)
      threads = code->getAttrOfType<DenseI32ArrayAttr>(
          NVVM::NVVMDialect::getReqntidAttrName());
    if (!threads || threads.empty())
      return module.emitOpError() << "is not one of Raddle's kernels";
    Kernel kernel = {.name = code.getName().str(),
                     .threads = static_cast<uint32_t>(threads[0])};
    state.kernels[module.getName()] = {append(state.program.kernels, kernel),
                                       code};
  }
  for (auto plan : lowered.getOps<plan::FuncOp>()) {
    FunctionExporter exporter(state);
    exporter.function.name = plan.getSymName();
    for (Operation &op : *plan.getBody())
      if (failed(exporter.add(&op)))
        return failure();
    state.program.functions.push_back(std::move(exporter.function));
  }
  return std::move(state.program);
}
