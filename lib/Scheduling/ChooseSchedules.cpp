#include "raddle/Kernels/Registry.h"
#include "raddle/Scheduling/Passes.h"
#include "raddle/Support/PassReports.h"

#include "mlir/Interfaces/FunctionInterfaces.h"

namespace raddle {
#define GEN_PASS_DEF_CHOOSESCHEDULES
#include "raddle/Scheduling/Passes.h.inc"
} // namespace raddle

using namespace mlir;
using namespace raddle;

namespace {

struct ChooseSchedules : raddle::impl::ChooseSchedulesBase<ChooseSchedules> {
  using Base::Base;

  void runOnOperation() override {
    RemarkRecorder remarks(*this, getContext());
    const Chip *chip = lookupChip(target, getOperation()->getLoc());
    if (!chip)
      return signalPassFailure();
    getOperation()->walk([&](FunctionOpInterface function) {
      SizeAnalysis sizes(function);
      for (KernelOp kernel : function.getFunctionBody().getOps<KernelOp>())
        if (failed(chooseSchedule(kernel, sizes, *chip)))
          return signalPassFailure();
    });
  }
};

} // namespace
