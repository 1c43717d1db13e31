// The compiler and the reference in one process, for tests that need them
// thousands of times. A request and its answer are each a line of JSON.

#include "Compiler/ExportPlan.h"

#include "raddle/Artifact/Error.h"
#include "raddle/Artifact/Format.h"
#include "raddle/Compiler/Pipeline.h"
#include "raddle/Dialect/Raddle/IR/RaddleOps.h"
#include "raddle/InitAll.h"
#include "raddle/Reference/Reference.h"
#include "raddle/Target/ElementTypes.h"
#include "raddle/Target/Ptx.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/Linalg/Passes.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassRegistry.h"
#include "mlir/Transforms/Passes.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/JSON.h"

#include <iostream>

using namespace mlir;
using namespace raddle;
namespace json = llvm::json;

namespace {

void require(LogicalResult result) {
  if (failed(result))
    throw Error("");
}

template <typename T>
T require(FailureOr<T> result) {
  require(LogicalResult(result));
  return std::move(*result);
}

StringRef textAt(const json::Object &object, StringRef key) {
  return object.getString(key).value_or("");
}

/// The parser and the passes have verified what is printed here.
std::string print(Operation *op) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  op->print(stream, OpPrintingFlags().assumeVerified().useLocalScope());
  return text;
}

class Server {
public:
  explicit Server(MLIRContext &context) : context(context) {}

  json::Value answer(const json::Object &request) {
    StringRef command = textAt(request, "command");
    if (command == "transform")
      return transform(request);
    if (command == "reference")
      return reference(request);
    if (command == "start")
      return start(request);
    if (command == "lower")
      return lower(request);
    if (command == "emit")
      return emit(request);
    throw Error("unknown command");
  }

private:
  OwningOpRef<ModuleOp> parse(StringRef text) {
    auto parsed = parseSourceString<ModuleOp>(text, &context);
    require(success(static_cast<bool>(parsed)));
    return parsed;
  }

  json::Value transform(const json::Object &request) {
    OwningOpRef<ModuleOp> graph = parse(textAt(request, "graph"));
    PassManager passes(&context);
    guardUpstreamPasses(passes);
    require(parsePassPipeline(textAt(request, "passes"), passes));
    require(passes.run(*graph));
    return print(*graph);
  }

  json::Value reference(const json::Object &request) {
    OwningOpRef<ModuleOp> graph = parse(textAt(request, "graph"));
    auto function = graph->lookupSymbol<func::FuncOp>("main");
    std::vector<HostTensor> arguments;
    for (auto [type, given] : llvm::zip_equal(function.getArgumentTypes(),
                                              *request.getArray("arguments"))) {
      HostTensor &tensor = arguments.emplace_back();
      tensor.type = toElementType(cast<ShapedType>(type).getElementType())
                        .value_or(ElementType::F32);
      for (const json::Value &size : *given.getAsObject()->getArray("shape"))
        tensor.shape.push_back(size.getAsInteger().value_or(0));
      std::string data = llvm::fromHex(textAt(*given.getAsObject(), "data"));
      llvm::append_range(tensor.data, std::as_bytes(std::span(data)));
    }
    json::Array results;
    for (const HostTensor &result :
         require(runReference(function, arguments, Workload::Small)))
      results.push_back(json::Object{
          {"shape", result.shape},
          {"data", llvm::toHex(StringRef(
                       reinterpret_cast<const char *>(result.data.data()),
                       result.data.size()))}});
    return results;
  }

  json::Value start(const json::Object &request) {
    options = {.target = textAt(request, "target").str(),
               .attention = textAt(request, "attention") == "decomposed"
                                ? AttentionMode::Decomposed
                                : AttentionMode::Fused};
    module = parse(textAt(request, "graph"));
    return nullptr;
  }

  /// Runs one stage on the graph of `start`.
  json::Value lower(const json::Object &request) {
    PassManager passes(&context);
    for (const Stage &stage : loweringStages())
      if (stage.name == textAt(request, "stage"))
        stage.build(passes, options);
    require(passes.run(*module));
    return print(*module);
  }

  /// Writes the lowered graph as an artifact.
  json::Value emit(const json::Object &request) {
    artifact::Program program = require(exportPlan(*module));
    const Chip &chip = *lookupChip(options.target, module->getLoc());
    preparePtxTranslation(&context);
    for (auto [kernel, code] :
         llvm::zip_equal(program.kernels, module->getOps<gpu::GPUModuleOp>()))
      kernel.ptx = require(translateToPtx(code, chip));
    OutputFile file(textAt(request, "path").str());
    artifact::write(program, file);
    file.commit();
    return nullptr;
  }

  MLIRContext &context;
  CompileOptions options;
  OwningOpRef<ModuleOp> module;
};

} // namespace

int main() {
  std::ios::sync_with_stdio(false);
  registerPasses();
  registerTransformsPasses();
  registerLinalgGeneralizeNamedOpsPass();
  registerLinalgElementwiseOpFusionPass();
  DialectRegistry registry;
  registerDialects(registry);
  MLIRContext context(registry, MLIRContext::Threading::DISABLED);
  std::string errors;
  ScopedDiagnosticHandler keepErrors(&context, [&](Diagnostic &diagnostic) {
    if (diagnostic.getSeverity() == DiagnosticSeverity::Error)
      llvm::raw_string_ostream(errors)
          << diagnostic.getLocation() << ": " << diagnostic << "\n";
  });

  Server server(context);
  for (std::string line; std::getline(std::cin, line); errors.clear()) {
    json::Object reply;
    try {
      json::Value request = llvm::cantFail(json::parse(line));
      reply["answer"] = server.answer(*request.getAsObject());
    } catch (const Error &error) {
      reply["error"] = errors + error.what();
    }
    llvm::outs() << json::Value(std::move(reply)) << "\n";
    llvm::outs().flush();
  }
}
