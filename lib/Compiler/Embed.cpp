#include "raddle/Compiler/Embed.h"

#include "PassOptions.h"

#include "raddle/Artifact/Format.h"
#include "raddle/Artifact/Plan.h"
#include "raddle/Compiler/Pipeline.h"
#include "raddle/Dialect/Plan/PlanOps.h"
#include "raddle/Outline/Passes.h"
#include "raddle/Target/ElementTypes.h"
#include "raddle/Target/Ptx.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;
using namespace raddle;

static void addHostDialects(DialectRegistry &registry) {
  registry.insert<arith::ArithDialect, bufferization::BufferizationDialect,
                  cf::ControlFlowDialect, func::FuncDialect, LLVM::LLVMDialect,
                  memref::MemRefDialect>();
}

namespace {

/// The symbols that all calls into one program share.
struct Runtime {
  Runtime(SymbolTable &symbols, StringRef bytes) : size(std::ssize(bytes)) {
    ImplicitLocOpBuilder b(symbols.getOp()->getLoc(),
                           symbols.getOp()->getContext());
    Type pointer = b.getType<LLVM::LLVMPointerType>(), i64 = b.getI64Type();
    artifact = LLVM::GlobalOp::create(
        b, LLVM::LLVMArrayType::get(b.getI8Type(), size), /*isConstant=*/true,
        LLVM::Linkage::Internal, "raddle_artifact", b.getStringAttr(bytes),
        /*alignment=*/64);
    state = LLVM::GlobalOp::create(b, i64, /*isConstant=*/false,
                                   LLVM::Linkage::Internal, "raddle_state",
                                   b.getI64IntegerAttr(0));
    symbols.insert(artifact);
    symbols.insert(state);
    auto declare = [&](StringRef name) {
      auto function = symbols.lookup<LLVM::LLVMFuncOp>(name);
      if (function)
        return function;
      function = LLVM::LLVMFuncOp::create(
          b, name,
          LLVM::LLVMFunctionType::get(b.getI1Type(),
                                      {pointer, pointer, i64, i64, pointer}));
      symbols.insert(function);
      return function;
    };
    inferResults = declare("raddleEmbeddedInferResults");
    call = declare("raddleEmbeddedCall");
  }

  int64_t size;
  LLVM::GlobalOp artifact, state;
  LLVM::LLVMFuncOp inferResults, call;
};

/// Writes the body of a compiled function.
class Caller {
public:
  Caller(func::FuncOp function, int64_t index, Runtime &runtime)
      : function(function), index(index), runtime(runtime),
        b(ImplicitLocOpBuilder::atBlockEnd(function.getLoc(),
                                           function.addEntryBlock())) {}

  void build() {
    int64_t words = 0;
    for (Type type : function.getArgumentTypes())
      words += 1 + 2 * cast<ShapedType>(type).getRank();
    for (Type type : function.getResultTypes())
      words += 1 + cast<ShapedType>(type).getRank();
    frame = LLVM::AllocaOp::create(b, b.getType<LLVM::LLVMPointerType>(),
                                   b.getI64Type(), constant(words));
    for (Value argument : function.getArguments())
      addArgument(argument);
    if (llvm::any_of(function.getResultTypes(), [](Type type) {
          return !cast<ShapedType>(type).hasStaticShape();
        }))
      call(runtime.inferResults);
    SmallVector<Value> results = llvm::map_to_vector(
        function.getResultTypes(), [&](Type type) { return addResult(type); });
    call(runtime.call);
    for (auto [result, type] :
         llvm::zip_equal(results, function.getResultTypes()))
      result = bufferization::ToTensorOp::create(
          b, type, result, /*restrict=*/true, /*writable=*/true);
    func::ReturnOp::create(b, results);
  }

private:
  Value constant(int64_t number) {
    return arith::ConstantOp::create(b, b.getI64IntegerAttr(number));
  }
  Value wordAt(int32_t position) {
    return LLVM::GEPOp::create(b, frame.getType(), b.getI64Type(), frame,
                               ArrayRef<LLVM::GEPArg>(position));
  }
  void append(Value number) {
    Value word = arith::IndexCastOp::create(b, b.getI64Type(), number);
    LLVM::StoreOp::create(b, word, wordAt(next++));
  }

  /// With any strides, so that bufferization never has to copy it.
  void addArgument(Value tensor) {
    auto type = cast<RankedTensorType>(tensor.getType());
    SmallVector<int64_t> strides(type.getRank(), ShapedType::kDynamic);
    Value buffer = bufferization::ToBufferOp::create(
        b,
        MemRefType::get(
            type.getShape(), type.getElementType(),
            b.getAttr<StridedLayoutAttr>(ShapedType::kDynamic, strides)),
        tensor, /*read_only=*/true);
    auto layout = memref::ExtractStridedMetadataOp::create(b, buffer);
    Value width = arith::ConstantIndexOp::create(
        b, llvm::divideCeil(type.getElementTypeBitWidth(), 8));
    Value offset = arith::MulIOp::create(b, layout.getOffset(), width);
    append(arith::AddIOp::create(
        b, memref::ExtractAlignedPointerAsIndexOp::create(b, buffer), offset));
    for (Value number : layout.getResults().drop_front(2))
      append(number);
  }

  Value addResult(Type result) {
    auto type = cast<RankedTensorType>(result);
    SmallVector<Value> sizes;
    for (auto [dim, size] : llvm::enumerate(type.getShape()))
      if (ShapedType::isDynamic(size))
        sizes.push_back(arith::IndexCastOp::create(
            b, b.getIndexType(),
            LLVM::LoadOp::create(b, b.getI64Type(), wordAt(next + 1 + dim))));
    Value buffer = memref::AllocOp::create(
        b, MemRefType::get(type.getShape(), type.getElementType()), sizes);
    append(memref::ExtractAlignedPointerAsIndexOp::create(b, buffer));
    for (int64_t dim : llvm::seq(type.getRank()))
      append(b.createOrFold<memref::DimOp>(buffer, dim));
    return buffer;
  }

  void call(LLVM::LLVMFuncOp callee) {
    SmallVector<Value> arguments = {
        LLVM::AddressOfOp::create(b, runtime.state),
        LLVM::AddressOfOp::create(b, runtime.artifact), constant(runtime.size),
        constant(index), frame};
    cf::AssertOp::create(
        b, LLVM::CallOp::create(b, callee, arguments).getResult(),
        ("the call of @" + function.getName() + " failed").str());
  }

  func::FuncOp function;
  int64_t index;
  Runtime &runtime;
  ImplicitLocOpBuilder b;
  Value frame;
  /// The first word of `frame` that is not set yet.
  int32_t next = 0;
};

} // namespace

static FunctionType typeOf(const artifact::Function &function,
                           MLIRContext *context) {
  auto convert = [&](const artifact::Tensor &tensor) {
    return toTensorType(tensor.type, declaredShape(function, tensor), context);
  };
  return FunctionType::get(context,
                           llvm::map_to_vector(function.arguments, convert),
                           llvm::map_to_vector(function.results, convert));
}

/// Replaces a module of nothing but plans and kernels by declarations.
static FailureOr<artifact::Program>
compilePlans(ModuleOp module, const CompileOptions &options) {
  FailureOr<artifact::Program> program = compile(module, options);
  if (failed(program))
    return failure();
  module.getBody()->clear();
  auto b = ImplicitLocOpBuilder::atBlockEnd(module.getLoc(), module.getBody());
  for (const artifact::Function &function : program->functions)
    func::FuncOp::create(b, function.name, typeOf(function, b.getContext()));
  return program;
}

/// Whether a host that declares `declared` may call `compiled`.
static bool agrees(FunctionType declared, FunctionType compiled) {
  auto fits = [](Type a, Type b) {
    return isa<RankedTensorType>(a) && succeeded(verifyCompatibleShape(a, b)) &&
           getElementTypeOrSelf(a) == getElementTypeOrSelf(b);
  };
  return llvm::equal(declared.getInputs(), compiled.getInputs(), fits) &&
         llvm::equal(declared.getResults(), compiled.getResults(), fits);
}

/// Upstream's passes need not know Raddle's attributes.
static void dropOwnAttributes(func::FuncOp function) {
  auto isOwn = [](NamedAttribute attribute) {
    StringRef name = attribute.getName();
    return name.starts_with("raddle.") || name.starts_with("plan.");
  };
  auto others = [&](ArrayRef<NamedAttribute> all) {
    return llvm::filter_to_vector(all, std::not_fn(isOwn));
  };
  function->setDiscardableAttrs(
      others(function->getDiscardableAttrDictionary().getValue()));
  for (unsigned number : llvm::seq(function.getNumArguments()))
    function.setArgAttrs(
        number, others(function_interface_impl::getArgAttrs(function, number)));
  for (unsigned number : llvm::seq(function.getNumResults()))
    function.setResultAttrs(
        number,
        others(function_interface_impl::getResultAttrs(function, number)));
}

LogicalResult raddle::embedProgram(ModuleOp module,
                                   const CompileOptions &options) {
  DialectRegistry registry;
  addHostDialects(registry);
  module.getContext()->appendDialectRegistry(registry);
  for (StringRef name : registry.getDialectNames())
    module.getContext()->getOrLoadDialect(name);
  FailureOr<artifact::Program> program = isLowered(module)
                                             ? compilePlans(module, options)
                                             : compileParts(module, options);
  if (failed(program))
    return failure();
  module->removeAttr(plan::PlanDialect::kTargetAttr);
  if (program->functions.empty())
    return success();
  FailureOr<std::string> bytes =
      serialize(artifact::withoutGraph(*program), module.getLoc());
  if (failed(bytes))
    return failure();

  SymbolTable symbols(module);
  Runtime runtime(symbols, *bytes);
  for (auto [index, compiled] : llvm::enumerate(program->functions)) {
    auto function = symbols.lookup<func::FuncOp>(compiled.name);
    if (!function)
      continue;
    FunctionType type = typeOf(compiled, module.getContext());
    if (!function.isExternal() || !agrees(function.getFunctionType(), type))
      return function.emitOpError()
             << "must be a declaration of " << type << ", as its plan is";
    if (function->hasAttr(kPublicAttr))
      function.setPublic();
    dropOwnAttributes(function);
    // In a loop, the frames of an inlined body would fill the stack.
    function.setNoInline(true);
    Caller(function, static_cast<int64_t>(index), runtime).build();
  }
  return success();
}

namespace {

struct EmbedProgram : LoweringPass<EmbedProgram> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(EmbedProgram)

  explicit EmbedProgram(const CompileOptions &given = {})
      : LoweringPass(given) {
    takesLinalg = given.linalg;
  }
  EmbedProgram(const EmbedProgram &other) : LoweringPass(other) {}

  StringRef getArgument() const override { return "raddle-embed-program"; }
  StringRef getDescription() const override {
    return "Compile Raddle's parts, and call them through the C runtime";
  }
  void getDependentDialects(DialectRegistry &registry) const override {
    OpPassManager lowering(ModuleOp::getOperationName());
    buildLowerToNVVMPipeline(lowering, {});
    lowering.getDependentDialects(registry);
    addHostDialects(registry);
    registerPtxTranslation(registry);
  }
  void runOnOperation() override {
    options.linalg = takesLinalg;
    if (failed(embedProgram(getOperation(), options)))
      signalPassFailure();
  }

  Option<bool> takesLinalg{
      *this, "linalg", llvm::cl::init(true),
      llvm::cl::desc("Take the linalg ops that Raddle knows")};
};

} // namespace

std::unique_ptr<Pass>
raddle::createEmbedProgram(const CompileOptions &options) {
  return std::make_unique<EmbedProgram>(options);
}

void raddle::registerEmbedProgram() { PassRegistration<EmbedProgram>(); }
