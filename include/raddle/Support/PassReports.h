// What a pass tells of its work, besides the IR.

#pragma once

#include "mlir/IR/Diagnostics.h"
#include "mlir/Pass/Pass.h"

namespace raddle {

/// While it lives, the remarks of this thread also go to MLIR's remark engine,
/// as missed optimisations in the category of the pass's name.
class RemarkRecorder : mlir::ScopedDiagnosticHandler {
public:
  RemarkRecorder(const mlir::Pass &pass, mlir::MLIRContext &context);

private:
  bool isRecording = false, enginePrints = false;
};

/// A statistic that also counts where MLIR was built without assertions. Such
/// an MLIR neither initialises nor prints one.
struct PassStatistic : mlir::Pass::Statistic {
  PassStatistic(mlir::Pass *owner, const char *name, const char *description);
};

/// Prints the statistics of Raddle's passes, if MLIR itself cannot, when `pm`
/// is destroyed.
void printStatisticsOf(mlir::PassManager &pm);

} // namespace raddle
