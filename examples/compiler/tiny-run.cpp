// Compiles the function @main of a model, runs it on random arguments, and
// compares its results with the interpreter's.

#include "Interpreter.h"
#include "Tiny.h"

#include "raddle/Artifact/Error.h"
#include "raddle/Compiler/Compiler.h"
#include "raddle/Runtime/Compare.h"
#include "raddle/Runtime/HostCall.h"

#include "mlir/Interfaces/FunctionInterfaces.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/Support/SourceMgr.h"

#include <random>

using namespace mlir;
using namespace raddle;

static std::vector<HostTensor> randomArguments(TypeRange types) {
  std::mt19937 generator;
  std::uniform_real_distribution<double> uniform(-0.5, 0.5);
  std::vector<HostTensor> arguments;
  for (Type type : types) {
    auto tensor = dyn_cast<RankedTensorType>(type);
    if (!tensor || !tensor.hasStaticShape() || !tensor.getElementType().isF32())
      throw Error("each argument must be a static f32 tensor");
    arguments.push_back(HostTensor::zeros(ElementType::F32, tensor.getShape()));
    for (int64_t i : llvm::seq(tensor.getNumElements()))
      arguments.back().setFloat(i, uniform(generator));
  }
  return arguments;
}

static std::vector<HostTensor> run(artifact::Program compiled,
                                   const std::vector<HostTensor> &arguments) {
  auto program = std::make_shared<artifact::Program>(std::move(compiled));
  auto device = runtime::Device::open(runtime::DeviceKind::Auto, *program);
  runtime::Context context(
      std::make_shared<runtime::Executable>(program, device));
  std::vector<HostTensor> results = runtime::callFromHost(
      context, artifact::findFunction(*program, "main"), arguments);
  llvm::outs() << context.getLaunches().size() << " launches on "
               << device->getDescription() << "\n";
  return results;
}

static LogicalResult compileAndCheck(ModuleOp model) {
  auto function = model.lookupSymbol<FunctionOpInterface>("main");
  if (!function || function.isExternal())
    throw Error("the model has no function @main");
  std::vector<HostTensor> arguments =
      randomArguments(function.getArgumentTypes());
  std::vector<HostTensor> expected =
      tiny::interpret(function.front(), arguments);

  auto printFlops = [&](StringRef when) {
    llvm::outs() << FlopAnalysis(model).countOf(function).str() << " FLOPs "
                 << when << " lowering\n";
  };
  printFlops("before");
  PassManager pm(model.getContext());
  tiny::buildPipeline(pm);
  if (failed(pm.run(model)))
    return failure();
  printFlops("after");

  FailureOr<artifact::Program> program = compile(model, {.target = "sm_89"});
  if (failed(program))
    return failure();
  std::vector<HostTensor> results = run(std::move(*program), arguments);

  bool allAgree = true;
  for (auto [number, result] : llvm::enumerate(results)) {
    Comparison comparison = compare(result, expected[number]);
    llvm::outs() << "result " << number << " is "
                 << (comparison.matches ? "right" : "wrong") << ": "
                 << comparison.summary << "\n";
    allAgree &= comparison.matches;
  }
  return success(allAgree);
}

int main(int argc, char **argv) {
  if (argc != 2) {
    llvm::errs() << "usage: tiny-run MODEL.mlir\n";
    return 2;
  }
  DialectRegistry registry;
  tiny::registerDialects(registry);
  MLIRContext context(registry);
  context.printOpOnDiagnostic(false);
  llvm::SourceMgr sources;
  SourceMgrDiagnosticHandler printDiagnostics(sources, &context);
  try {
    auto model = parseSourceFile<ModuleOp>(argv[1], sources, &context);
    return !model || failed(compileAndCheck(*model));
  } catch (const Error &error) {
    llvm::errs() << "tiny-run: error: " << error.what() << "\n";
    return 1;
  }
}
