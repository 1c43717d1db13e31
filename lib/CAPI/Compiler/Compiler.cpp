#include "raddle-c/Compiler.h"

#include "raddle/Analysis/Flops.h"
#include "raddle/Compiler/Embed.h"
#include "raddle/Compiler/Pipeline.h"
#include "raddle/Dialect/Raddle/IR/RaddleOps.h"
#include "raddle/InitAll.h"

#include "mlir/CAPI/IR.h"
#include "mlir/CAPI/Registration.h"
#include "mlir/CAPI/Support.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Interfaces/FunctionInterfaces.h"

#include <mutex>

using namespace mlir;
using namespace raddle;

MLIR_DEFINE_CAPI_DIALECT_REGISTRATION(Raddle, raddle, RaddleDialect)

void raddleRegisterDialects(MlirDialectRegistry registry) {
  registerDialects(*unwrap(registry));
}

void raddleRegisterPasses() {
  static std::once_flag once;
  std::call_once(once, [] {
    registerPasses();
    registerEmbedProgram();
  });
}

MlirLogicalResult raddleCountFlops(MlirOperation given, int64_t *total,
                                   MlirStringCallback formula, void *userData) {
  Operation *op = unwrap(given);
  auto function = dyn_cast<FunctionOpInterface>(op);
  if (!function || function.isExternal())
    return wrap(op->emitOpError("must be a function with a body"));
  DialectRegistry models;
  registerFlopModels(models);
  op->getContext()->appendDialectRegistry(models);
  // The callees count too.
  FlopAnalysis flops(op->getParentOp() ? op->getParentOp() : op);
  FlopCount count = flops.countOf(function);
  if (flops.overflowed())
    return wrap(emitError(op->getLoc(),
                          "a size or a FLOP count does not fit in 64 bits"));
  if (total)
    *total = count.total().value_or(-1);
  if (formula)
    formula(wrap(StringRef(count.str())), userData);
  return mlirLogicalResultSuccess();
}

MlirLogicalResult raddleCompile(MlirModule given, MlirStringRef text,
                                MlirStringCallback artifact, void *userData) {
  ModuleOp module = unwrap(given);
  llvm::Expected<CompileOptions> options = parseCompileOptions(unwrap(text));
  if (!options)
    return wrap(emitError(module.getLoc(), toString(options.takeError())));
  if (failed(mlir::verify(module)))
    return mlirLogicalResultFailure();
  FailureOr<raddle::artifact::Program> program = compile(module, *options);
  if (failed(program))
    return mlirLogicalResultFailure();
  FailureOr<std::string> bytes = serialize(*program, module.getLoc());
  if (succeeded(bytes))
    artifact(wrap(StringRef(*bytes)), userData);
  return wrap(LogicalResult(bytes));
}
