#include "HostProgram.h"

#include "Noise.h"

#include "raddle/Conversion/RaddleToLinalg/FloatCodec.h"
#include "raddle/Conversion/RaddleToLinalg/Passes.h"
#include "raddle/Conversion/RaddleToLinalg/Scalars.h"
#include "raddle/Dialect/Raddle/IR/RaddleOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::reference;

/// Whether `op` is a global, or calls C. Such a function stays one, since only
/// a call keeps alive the buffers whose addresses it takes.
static bool isLinked(Operation *op) {
  auto function = dyn_cast<func::FuncOp>(op);
  return function ? !function.getOps<LLVM::CallOp>().empty()
                  : isa<LLVM::GlobalOp, LLVM::LLVMFuncOp, memref::GlobalOp>(op);
}

/// Copies the body of `callee` and, in place of its calls, those of the
/// functions that it calls. `active` holds the functions being copied.
static FailureOr<SmallVector<Value>>
copyInlined(OpBuilder b, func::FuncOp callee, ValueRange arguments,
            SmallVector<func::FuncOp> active = {}) {
  if (!callee.getBody().hasOneBlock())
    return callee.emitOpError("needs a body of one block to be run");
  if (llvm::is_contained(active, callee))
    return callee.emitOpError("is recursive, which a graph must not be");
  active.push_back(callee);

  IRMapping copies;
  copies.map(callee.getArguments(), arguments);
  SmallVector<std::pair<func::CallOp, Operation *>> calls;
  for (Operation &op : callee.front().without_terminator()) {
    b.clone(op, copies);
    op.walk([&](func::CallOp call) {
      calls.emplace_back(call, copies.lookup(call.getOperation()));
    });
  }
  // As a user of the results, this follows them when a call is replaced.
  Operation *terminator = b.clone(callee.front().back(), copies);
  for (auto [call, copy] : calls) {
    auto target = SymbolTable::lookupNearestSymbolFrom<func::FuncOp>(
        call, call.getCalleeAttr());
    if (isLinked(target))
      continue;
    auto results =
        copyInlined(OpBuilder(copy), target, copy->getOperands(), active);
    if (failed(results))
      return failure();
    copy->replaceAllUsesWith(*results);
    copy->erase();
  }
  SmallVector<Value> results(terminator->getOperands());
  terminator->erase();
  return results;
}

static FailureOr<ArrayRef<char>> bytesOf(arith::ConstantOp constant) {
  RankedTensorType type = tensorType(constant);
  if (auto dense = dyn_cast<DenseElementsAttr>(constant.getValue())) {
    if (!type.getElementType().isInteger(1))
      return dense.getRawData();
    return DenseBoolArrayAttr::get(constant.getContext(),
                                   llvm::to_vector(dense.getValues<bool>()))
        .getRawData();
  }
  auto resource = dyn_cast<DenseResourceElementsAttr>(constant.getValue());
  if (!resource)
    return constant.emitOpError("must be dense or a dense_resource");
  ArrayRef<char> data = resource.getData();
  uint64_t bytes = llvm::divideCeil(type.getElementTypeBitWidth(), 8);
  for (int64_t size : type.getShape())
    bytes = llvm::SaturatingMultiply<uint64_t>(bytes, size);
  if (data.size() != bytes)
    return constant.emitOpError()
           << "needs " << bytes << " bytes, but resource '"
           << resource.getRawHandle().getKey() << "' has " << data.size();
  return data;
}

namespace {

class HostProgramBuilder {
public:
  FailureOr<HostProgram> build(func::FuncOp function, Exactness exactness) {
    program.exactness = exactness;
    function.getContext()->loadDialect<tensor::TensorDialect>();
    if (failed(copyFunction(function)))
      return failure();
    if ((exactness == Exactness::Noisy &&
         failed(addNoise(entry, declareRandom()))) ||
        failed(extractWeights()))
      return failure();
    protectScalarOps();
    auto check = [this](auto &&...parts) { buildCheck(parts...); };
    if (failed(convertToReference(entry, check)))
      return failure();
    entry.walk([](Operation *op) {
      scalars::expandCast(
          op, [](Type type) { return type.getIntOrFloatBitWidth() < 32; });
    });

    OpBuilder b(entry);
    for (unsigned number = 0; number < entry.getNumArguments(); ++number)
      entry.setArgAttr(number,
                       bufferization::BufferizationDialect::kWritableAttrName,
                       b.getBoolAttr(false));
    if (failed(bufferize(*program.module)))
      return failure();
    entry.walk([&](memref::AllocOp alloc) { checkAllocation(alloc); });
    if (failed(lowerToLLVM(*program.module)))
      return failure();
    return std::move(program);
  }

private:
  LogicalResult copyFunction(func::FuncOp function) {
    program.module = ModuleOp::create(function.getLoc());
    ImplicitLocOpBuilder b(function.getLoc(), program.module->getBodyRegion());
    for (Operation &symbol : *function->getBlock())
      if (isLinked(&symbol))
        b.clone(symbol);
    SmallVector<Type> parts(2 + HostProgram::kCheckValues, b.getIndexType());
    checker = func::FuncOp::create(b, HostProgram::kCheck,
                                   b.getFunctionType(parts, {}));
    checker.setPrivate();
    entry = func::FuncOp::create(b, HostProgram::kEntry,
                                 function.getFunctionType());
    entry->setAttr("llvm.emit_c_interface", b.getUnitAttr());
    b.setInsertionPointToEnd(entry.addEntryBlock());
    auto results = copyInlined(b, function, entry.getArguments());
    if (failed(results))
      return failure();
    func::ReturnOp::create(b, *results);
    return success();
  }

  func::FuncOp declareRandom() {
    ImplicitLocOpBuilder b(entry.getLoc(), entry);
    auto random = func::FuncOp::create(b, HostProgram::kRandom,
                                       b.getFunctionType({}, b.getF32Type()));
    random.setPrivate();
    return random;
  }

  LogicalResult extractWeights() {
    WalkResult walk = entry.walk([&](arith::ConstantOp constant) {
      auto type = dyn_cast<RankedTensorType>(constant.getType());
      if (!type || !type.getElementType().isIntOrFloat())
        return WalkResult::advance();
      ImplicitLocOpBuilder b(constant.getLoc(), constant);
      if (auto splat = dyn_cast<SplatElementsAttr>(constant.getValue())) {
        Value number =
            arith::ConstantOp::create(b, splat.getSplatValue<TypedAttr>());
        constant.replaceAllUsesWith(
            tensor::SplatOp::create(b, number, type).getResult());
      } else {
        FailureOr<ArrayRef<char>> data = bytesOf(constant);
        if (failed(data))
          return WalkResult::interrupt();
        program.weights.push_back({type.getShape(), *data});
        constant.replaceAllUsesWith(
            entry.front().addArgument(type, b.getLoc()));
      }
      constant.erase();
      return WalkResult::advance();
    });
    entry.setType(FunctionType::get(entry.getContext(),
                                    entry.front().getArgumentTypes(),
                                    entry.getResultTypes()));
    return failure(walk.wasInterrupted());
  }

  /// The conversion leaves scalar ops alone, but they must neither trap nor
  /// compute on narrow floats.
  void protectScalarOps() {
    program.module->walk([&](Operation *op) {
      if (auto assertion = dyn_cast<cf::AssertOp>(op)) {
        ImplicitLocOpBuilder b(op->getLoc(), op);
        buildCheck(b, assertion.getArg(),
                   ("'cf.assert' op failed: " + assertion.getMsg()).str(), {});
        return op->erase();
      }
      if (op->getNumResults() != 1 ||
          !op->getResult(0).getType().isIntOrIndexOrFloat())
        return;
      ImplicitLocOpBuilder b(op->getLoc(), op);
      if (scalars::isDivision(op)) {
        Value traps = scalars::buildTraps(b, op, op->getOperands());
        Value yes = arith::ConstantOp::create(b, b.getBoolAttr(true));
        buildCheck(b, arith::XOrIOp::create(b, traps, yes),
                   ("'" + op->getName().getStringRef() +
                    "' op divides by 0 or overflows")
                       .str(),
                   {});
      } else if (scalars::computesOnNarrowFloats(op)) {
        op->getResult(0).replaceAllUsesWith(scalars::buildElementwise(
            b, op, op->getOperands(), /*inF64=*/true));
        op->erase();
      }
    });
  }

  /// A byte count that wraps around would get a buffer that is too small.
  void checkAllocation(memref::AllocOp alloc) {
    ImplicitLocOpBuilder b(alloc.getLoc(), alloc);
    double staticElements = 1;
    for (int64_t size : alloc.getType().getShape())
      if (ShapedType::isStatic(size))
        staticElements *= static_cast<double>(size);
    Value elements = scalars::buildFloat(b, staticElements, b.getF64Type());
    for (Value size : alloc.getDynamicSizes()) {
      size = arith::IndexCastOp::create(b, b.getI64Type(), size);
      elements = arith::MulFOp::create(
          b, elements, arith::UIToFPOp::create(b, b.getF64Type(), size));
    }
    Value fits = b.createOrFold<arith::CmpFOp>(
        arith::CmpFPredicate::OLT, elements,
        scalars::buildFloat(b, 0x1p56, b.getF64Type()));
    buildCheck(b, fits, "a tensor here has too many elements", {});
  }

  void buildCheck(ImplicitLocOpBuilder &b, Value condition, StringRef message,
                  ValueRange values) {
    assert(values.size() <= HostProgram::kCheckValues);
    if (matchPattern(condition, m_One()))
      return;
    SmallVector<Value> parts{
        arith::IndexCastUIOp::create(b, b.getIndexType(), condition),
        arith::ConstantIndexOp::create(
            b, static_cast<int64_t>(program.checks.size()))};
    llvm::append_range(parts, values);
    parts.resize(checker.getNumArguments(), parts.front());
    func::CallOp::create(b, checker, parts);
    program.checks.push_back({b.getLoc(), message.str(), values.size()});
  }

  HostProgram program;
  func::FuncOp entry;
  func::FuncOp checker;
};

} // namespace

FailureOr<HostProgram> reference::buildHostProgram(func::FuncOp function,
                                                   Exactness exactness) {
  return HostProgramBuilder().build(function, exactness);
}
