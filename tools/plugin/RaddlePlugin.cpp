// The entry points through which a stock mlir-opt loads Raddle.

#include "raddle/Compiler/Embed.h"
#include "raddle/InitAll.h"

#include "mlir/Tools/Plugins/DialectPlugin.h"
#include "mlir/Tools/Plugins/PassPlugin.h"

#include <mutex>

/// The library may be loaded as both kinds of plugin.
static void registerPassesOnce() {
  static std::once_flag once;
  std::call_once(once, [] {
    raddle::registerPasses();
    raddle::registerEmbedProgram();
  });
}

extern "C" mlir::DialectPluginLibraryInfo mlirGetDialectPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "Raddle", RADDLE_VERSION,
          [](mlir::DialectRegistry *registry) {
            raddle::registerDialects(*registry);
            registerPassesOnce();
          }};
}

extern "C" mlir::PassPluginLibraryInfo mlirGetPassPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "Raddle", RADDLE_VERSION,
          registerPassesOnce};
}
