#include "Tiny.h"

#include "raddle/Dialect/Raddle/Transforms/Passes.h"

#include "mlir/Tools/mlir-opt/MlirOptMain.h"

int main(int argc, char **argv) {
  mlir::DialectRegistry registry;
  tiny::registerDialects(registry);
  tiny::registerPasses();
  raddle::registerGraphPasses();
  return mlir::asMainReturnCode(
      mlir::MlirOptMain(argc, argv, "Runs passes on a tiny model\n", registry));
}
