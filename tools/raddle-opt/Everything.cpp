#include "Everything.h"

#include "raddle/Compiler/Embed.h"
#include "raddle/InitAll.h"

#include "mlir/InitAllDialects.h"
#include "mlir/InitAllExtensions.h"
#include "mlir/InitAllPasses.h"
#include "mlir/Target/LLVMIR/Dialect/All.h"

void raddle::registerEveryDialect(mlir::DialectRegistry &registry) {
  registerDialects(registry);
  mlir::registerAllDialects(registry);
  mlir::registerAllExtensions(registry);
  mlir::registerAllGPUToLLVMIRTranslations(registry);
}

void raddle::registerEveryPass() {
  registerPasses();
  registerEmbedProgram();
  mlir::registerAllPasses();
}
