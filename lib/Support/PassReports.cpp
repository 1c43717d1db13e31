#include "raddle/Support/PassReports.h"

#include "mlir/IR/Remarks.h"
#include "mlir/Pass/PassInstrumentation.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/Support/SaveAndRestore.h"
#include "llvm/Support/Threading.h"

using namespace mlir;
using namespace raddle;

RemarkRecorder::RemarkRecorder(const Pass &pass, MLIRContext &context)
    : ScopedDiagnosticHandler(&context) {
  if (!context.getRemarkEngine())
    return;
  setHandler([this, &pass, thread = llvm::get_threadid()](Diagnostic &remark) {
    if (remark.getSeverity() != DiagnosticSeverity::Remark ||
        llvm::get_threadid() != thread)
      return failure();
    // The engine may print the remark itself, which then comes here again.
    if (isRecording) {
      enginePrints = true;
      return failure();
    }
    llvm::SaveAndRestore recording(isRecording, true);
    remark::missed(
        remark.getLocation(),
        remark::RemarkOpts::name(pass.getName()).category(pass.getArgument()))
        << StringRef(remark.str());
    return success(std::exchange(enginePrints, false));
  });
}

PassStatistic::PassStatistic(Pass *owner, const char *name,
                             const char *description)
    : Statistic(owner, name, description) {
#if LLVM_ENABLE_STATS && !RADDLE_MLIR_HAS_STATISTICS
  // As in MLIR's constructor, this keeps it out of LLVM's global list.
  std::construct_at<llvm::Statistic>(this, "", name, description)->Initialized =
      true;
#endif
}

#if LLVM_ENABLE_STATS && !RADDLE_MLIR_HAS_STATISTICS
namespace {

class StatisticsPrinter : public PassInstrumentation {
public:
  void runAfterPass(Pass *pass, Operation *) override {
    if (!pass->getArgument().contains("raddle"))
      return;
    for (Pass::Statistic *statistic : pass->getStatistics())
      totals[pass->getName()][{statistic->getName(), statistic->getDesc()}] +=
          statistic->Value.exchange(0);
  }

  ~StatisticsPrinter() override {
    for (const auto &[pass, statistics] : totals) {
      llvm::errs() << pass << "\n";
      for (auto [label, value] : statistics)
        llvm::errs() << "  (S) " << value << " " << label.first << " - "
                     << label.second << "\n";
    }
  }

private:
  using Label = std::pair<StringRef, StringRef>;
  llvm::MapVector<StringRef, llvm::MapVector<Label, uint64_t>> totals;
};

} // namespace

void raddle::printStatisticsOf(PassManager &pm) {
  pm.addInstrumentation(std::make_unique<StatisticsPrinter>());
}
#else
void raddle::printStatisticsOf(PassManager &) {}
#endif
