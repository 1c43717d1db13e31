#include "raddle/Reference/Reference.h"
#include "raddle/Artifact/Placeholders.h"

#include "HostFunction.h"

#include "raddle/Conversion/RaddleToLinalg/Passes.h"
#include "raddle/Dialect/Raddle/IR/RaddleOps.h"
#include "raddle/Target/ElementTypes.h"

#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "llvm/ExecutionEngine/Orc/Mangling.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/TargetSelect.h"

#include <csetjmp>
#include <cstdlib>
#include <random>

using namespace mlir;
using namespace raddle;
using namespace raddle::reference;

//===----------------------------------------------------------------------===//
// The signature
//===----------------------------------------------------------------------===//

static std::optional<ElementType> elementTypeOf(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor ? toElementType(tensor.getElementType()) : std::nullopt;
}

static uint64_t bytesOf(const HostTensor &tensor) {
  uint64_t bytes = byteWidth(tensor.type);
  for (int64_t size : tensor.shape)
    bytes = llvm::SaturatingMultiply<uint64_t>(bytes, size);
  return bytes;
}

static LogicalResult verifyCall(func::FuncOp function,
                                ArrayRef<HostTensor> arguments) {
  auto error = [&] {
    return emitError(function.getLoc()) << "@" << function.getName() << " ";
  };
  for (Type type : llvm::concat<const Type>(function.getArgumentTypes(),
                                            function.getResultTypes()))
    if (!elementTypeOf(type))
      return error() << "cannot take or return " << type;
  if (arguments.size() != function.getNumArguments())
    return error() << "takes " << function.getNumArguments()
                   << " arguments, but got " << arguments.size();
  for (auto [number, type, argument] :
       llvm::enumerate(function.getArgumentTypes(), arguments)) {
    auto fits = [](int64_t declared, int64_t size) {
      return size >= 0 && (ShapedType::isDynamic(declared) || declared == size);
    };
    if (elementTypeOf(type) != argument.type ||
        !llvm::equal(cast<ShapedType>(type).getShape(), argument.shape, fits))
      return error() << "takes " << type << " as argument " << number
                     << ", but got " << spell(argument.type, argument.shape);
    if (argument.data.size() != bytesOf(argument))
      return error() << "needs " << bytesOf(argument) << " bytes as argument "
                     << number << ", but got " << argument.data.size();
  }
  return success();
}

//===----------------------------------------------------------------------===//
// A call
//===----------------------------------------------------------------------===//

namespace {

/// MLIR's memref descriptors, as 64-bit words: two pointers, an offset, the
/// sizes and the strides.
using Descriptor = SmallVector<int64_t>;
constexpr size_t kDescriptorHeader = 3;

/// What the compiled code calls back into. A failure leaves it by `longjmp`, so
/// its buffers are owned here.
class Call {
public:
  Call(const HostProgram &program, Location loc, uint64_t seed)
      : program(program), loc(loc), generator(seed) {}
  Call(const Call &) = delete;
  Call &operator=(const Call &) = delete;
  ~Call() {
    for (void *buffer : buffers)
      std::free(buffer);
  }

  static SmallVector<HostSymbol> symbols() {
    return {{HostProgram::kCheck, reinterpret_cast<void *>(&check)},
            {HostProgram::kRandom, reinterpret_cast<void *>(&random)},
            {"_mlir_memref_to_llvm_alloc", reinterpret_cast<void *>(&allocate)},
            {"_mlir_memref_to_llvm_free", reinterpret_cast<void *>(&release)}};
  }

  LogicalResult run(void (*entry)(void **), void **arguments) {
    current = this;
    // NOLINTNEXTLINE(modernize-avoid-setjmp-longjmp): JIT code cannot unwind.
    if (setjmp(escape) != 0)
      return failure();
    entry(arguments);
    return success();
  }

private:
  [[noreturn]] static void fail() {
    // NOLINTNEXTLINE(modernize-avoid-setjmp-longjmp)
    std::longjmp(current->escape, 1);
  }

  static void check(int64_t holds, int64_t number, int64_t a, int64_t b,
                    int64_t c, int64_t d) {
    static_assert(HostProgram::kCheckValues == 4);
    if (holds != 0)
      return;
    if (current->program.exactness == Exactness::Noisy)
      fail();
    const HostProgram::Check &broken = current->program.checks[number];
    std::array values = {std::to_string(a), std::to_string(b),
                         std::to_string(c), std::to_string(d)};
    emitError(broken.loc, formatCheck(broken.message,
                                      std::span(values).first(broken.values)));
    fail();
  }

  static float random() {
    return static_cast<float>(static_cast<int32_t>(current->generator())) *
           0x1p-31F;
  }

  static void *allocate(size_t bytes) {
    void *buffer = std::malloc(std::max<size_t>(bytes, 1));
    if (!buffer) {
      emitError(current->loc)
          << "the reference cannot allocate " << bytes << " bytes";
      fail();
    }
    current->buffers.insert(buffer);
    return buffer;
  }

  static void release(void *buffer) {
    current->buffers.erase(buffer);
    std::free(buffer);
  }

  static inline thread_local Call *current = nullptr;
  const HostProgram &program;
  Location loc;
  std::mt19937_64 generator;
  DenseSet<void *> buffers;
  std::jmp_buf escape = {};
};

} // namespace

static Descriptor describe(const void *data, ArrayRef<int64_t> shape) {
  auto address = std::bit_cast<int64_t>(data);
  Descriptor words{address, address, 0};
  llvm::append_range(words, shape);
  words.resize(words.size() + shape.size());
  uint64_t stride = 1;
  for (auto [word, size] :
       llvm::zip(llvm::reverse(words), llvm::reverse(shape))) {
    word = static_cast<int64_t>(stride);
    stride *= size;
  }
  return words;
}

/// Copies out the dense buffer whose descriptor starts `words`, and drops that.
static HostTensor takeResult(ArrayRef<int64_t> &words, Type type) {
  size_t rank = cast<ShapedType>(type).getRank();
  HostTensor result{elementTypeOf(type).value_or(ElementType::F32),
                    words.slice(kDescriptorHeader, rank).vec()};
  const auto *data = std::bit_cast<const std::byte *>(words[1]);
  result.data.assign(data, data + bytesOf(result));
  words = words.drop_front(kDescriptorHeader + (2 * rank));
  return result;
}

//===----------------------------------------------------------------------===//
// The JIT
//===----------------------------------------------------------------------===//

static llvm::Error optimize(llvm::Module &module,
                            llvm::TargetMachine &machine) {
  bool isQuick = machine.getOptLevel() == llvm::CodeGenOptLevel::None;
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager components;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine);
  builder.registerLoopAnalyses(loops);
  builder.registerFunctionAnalyses(functions);
  builder.registerCGSCCAnalyses(components);
  builder.registerModuleAnalyses(modules);
  builder.crossRegisterProxies(loops, functions, components, modules);
  // A model's layers have the same loops.
  llvm::ModulePassManager passes;
  if (llvm::Error error = builder.parsePassPipeline(
          passes,
          isQuick
              ? "mergefunc,function(early-cse,dce)"
              : "mergefunc,function(early-cse,loop-mssa(loop-rotate,licm))"))
    return error;
  passes.run(module, modules);
  return llvm::Error::success();
}

static llvm::Expected<std::unique_ptr<ExecutionEngine>>
createEngine(ModuleOp module, Workload workload) {
  [[maybe_unused]] static const bool initialized =
      !llvm::InitializeNativeTarget() &&
      !llvm::InitializeNativeTargetAsmPrinter();
  registerBuiltinDialectTranslation(*module.getContext());
  registerLLVMDialectTranslation(*module.getContext());

  auto host = llvm::orc::JITTargetMachineBuilder::detectHost();
  if (!host)
    return host.takeError();
  host->setCodeGenOptLevel(workload == Workload::Small
                               ? llvm::CodeGenOptLevel::None
                               : llvm::CodeGenOptLevel::Less);
  auto machine = host->createTargetMachine();
  if (!machine)
    return machine.takeError();
  auto transformer = [&target = **machine](llvm::Module *translated) {
    return optimize(*translated, target);
  };
  ExecutionEngineOptions options;
  options.transformer = transformer;
  options.enableGDBNotificationListener = false;
  options.enablePerfNotificationListener = false;
  return ExecutionEngine::create(module, options, std::move(*machine));
}

FailureOr<HostFunction> HostFunction::compile(func::FuncOp function,
                                              Workload workload,
                                              Exactness exactness,
                                              ArrayRef<HostSymbol> symbols) {
  FailureOr<HostProgram> program = buildHostProgram(function, exactness);
  if (failed(program))
    return failure();

  auto report = [&](llvm::Error error) {
    return emitError(function.getLoc(), "the reference cannot be compiled: ")
           << llvm::toString(std::move(error));
  };
  auto engine = createEngine(*program->module, workload);
  if (!engine)
    return report(engine.takeError());
  (*engine)->registerSymbols([&](llvm::orc::MangleAndInterner mangle) {
    SmallVector<HostSymbol> all = Call::symbols();
    llvm::append_range(all, symbols);
    llvm::orc::SymbolMap map;
    for (auto [name, address] : all)
      map[mangle(name)] = llvm::orc::ExecutorSymbolDef::fromPtr(
          address, llvm::JITSymbolFlags::Exported);
    return map;
  });
  auto entry =
      (*engine)->lookupPacked(("_mlir_ciface_" + HostProgram::kEntry).str());
  if (!entry)
    return report(entry.takeError());
  HostFunction compiled;
  compiled.function = function;
  compiled.program = std::move(*program);
  compiled.engine = std::move(*engine);
  compiled.entry = *entry;
  return compiled;
}

FailureOr<std::vector<HostTensor>>
HostFunction::call(ArrayRef<HostTensor> arguments, uint64_t seed) const {
  // The C interface takes a pointer to the results' descriptors, if there are
  // any, and one to each argument's.
  std::vector<Descriptor> descriptors;
  size_t resultWords = 0;
  for (Type type : function.getResultTypes())
    resultWords += kDescriptorHeader + (2 * cast<ShapedType>(type).getRank());
  if (resultWords != 0)
    descriptors.emplace_back(resultWords);
  for (const HostTensor &argument : arguments)
    descriptors.push_back(describe(argument.data.data(), argument.shape));
  for (const HostProgram::Weight &weight : program.weights)
    descriptors.push_back(describe(weight.data.data(), weight.shape));
  auto pointers = llvm::map_to_vector(
      descriptors, [](Descriptor &words) { return words.data(); });
  auto packed = llvm::map_to_vector(pointers, [](int64_t *&pointer) {
    return static_cast<void *>(&pointer);
  });

  Call call(program, function.getLoc(), seed);
  if (failed(call.run(entry, packed.data())))
    return failure();
  std::vector<HostTensor> results;
  ArrayRef<int64_t> words(resultWords != 0 ? pointers[0] : nullptr,
                          resultWords);
  for (Type type : function.getResultTypes())
    results.push_back(takeResult(words, type));
  return results;
}

static FailureOr<std::vector<HostTensor>> run(func::FuncOp function,
                                              ArrayRef<HostTensor> arguments,
                                              Workload workload,
                                              ArrayRef<HostSymbol> symbols) {
  if (failed(verifyCall(function, arguments)))
    return failure();
  FailureOr<HostFunction> compiled =
      HostFunction::compile(function, workload, Exactness::Exact, symbols);
  if (failed(compiled))
    return failure();
  return compiled->call(arguments);
}

FailureOr<std::vector<HostTensor>>
raddle::runReference(func::FuncOp function, ArrayRef<HostTensor> arguments,
                     Workload workload) {
  return run(function, arguments, workload, {});
}

FailureOr<std::vector<HostTensor>>
raddle::runOnHost(func::FuncOp function, ArrayRef<HostTensor> arguments,
                  ArrayRef<HostSymbol> symbols) {
  return run(function, arguments, Workload::Large, symbols);
}
