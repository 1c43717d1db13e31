#include "raddle/Scheduling/Candidates.h"
#include "raddle/Scheduling/Passes.h"
#include "raddle/Support/PassReports.h"
#include "raddle/Target/Tuning.h"

#include "mlir/Interfaces/FunctionInterfaces.h"

namespace raddle {
#define GEN_PASS_DEF_APPLYTUNING
#include "raddle/Scheduling/Passes.h.inc"
} // namespace raddle

using namespace mlir;
using namespace raddle;

/// Null, after a remark, if `kernel` cannot use the entry.
static ScheduleAttr scheduleFor(KernelOp kernel, SizeAnalysis &sizes,
                                const Chip &chip, StringRef fingerprint,
                                const Tuning::Schedule &entry) {
  auto remark = [&] {
    return emitRemark(kernel.getLoc())
           << "the tuning entry " << fingerprint << " for " << chip.name
           << " is ignored: ";
  };
  auto schedule = ScheduleAttr::getChecked(
      remark, kernel.getContext(), ArrayRef(entry.tile), ArrayRef(entry.warps),
      entry.stages, entry.tma, entry.cluster, entry.split, entry.pingpong);
  if (!schedule)
    return {};
  std::string why = entry.tile.empty() || entry.warps.empty()
                        ? "it lacks a tile or warps"
                        : findObstacle(kernel, sizes, chip, schedule);
  if (why.empty())
    return schedule;
  remark() << why;
  return {};
}

namespace {

struct ApplyTuning : raddle::impl::ApplyTuningBase<ApplyTuning> {
  using Base::Base;

  void getDependentDialects(DialectRegistry &registry) const override {
    addKernelDialects(registry);
  }

  void runOnOperation() override {
    RemarkRecorder remarks(*this, getContext());
    const Chip *chip = lookupChip(target, getOperation()->getLoc());
    if (!chip || failed(readFile()))
      return signalPassFailure();
    llvm::StringMap<ScheduleAttr> settled;
    bool hasMatch = false;
    getOperation()->walk([&](FunctionOpInterface function) {
      if (isBatchInvariant(function)) {
        emitWarning(function.getLoc(), "a batch-invariant function takes no "
                                       "schedule from the tuning file");
        return;
      }
      SizeAnalysis sizes(function);
      for (KernelOp kernel : function.getFunctionBody().getOps<KernelOp>()) {
        if (kernel.getScheduleAttr())
          continue;
        std::string fingerprint = fingerprintOf(kernel, sizes);
        const Tuning::Entry *entry = tuning.find(chip->name, fingerprint);
        auto [known, isNew] = settled.try_emplace(fingerprint);
        hasMatch |= entry != nullptr;
        if (entry && isNew)
          known->second =
              scheduleFor(kernel, sizes, *chip, fingerprint, entry->schedule);
        kernel.setScheduleAttr(known->second);
      }
    });
    if (!hasMatch && !settled.empty() && !tuning.chips.empty())
      warnUnused(*chip);
  }

  void warnUnused(const Chip &chip) {
    InFlightDiagnostic warning = emitWarning(UnknownLoc::get(&getContext()))
                                 << "the tuning file changes nothing: ";
    if (tuning.chips.contains(chip.name.str()))
      warning << "none of its entries for " << chip.name
              << " is for a kernel of this graph";
    else
      warning << "its entries are for "
              << llvm::join(llvm::make_first_range(tuning.chips), ", ")
              << ", but the target is " << chip.name;
  }

  LogicalResult readFile() {
    if (file.empty() || file == tuning.path)
      return success();
    llvm::Expected<Tuning> read = Tuning::read(file);
    if (!read)
      return emitError(UnknownLoc::get(&getContext()),
                       toString(read.takeError()));
    tuning = std::move(*read);
    return success();
  }

  Tuning tuning;
};

} // namespace

std::unique_ptr<Pass> raddle::createApplyTuning(StringRef target,
                                                const Tuning &tuning) {
  auto pass = std::make_unique<ApplyTuning>(
      ApplyTuningOptions{target.str(), tuning.path});
  pass->tuning = tuning;
  return pass;
}
