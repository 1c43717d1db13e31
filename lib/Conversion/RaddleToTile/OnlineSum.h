#ifndef RADDLE_LIB_CONVERSION_RADDLETOTILE_ONLINESUM_H
#define RADDLE_LIB_CONVERSION_RADDLETOTILE_ONLINESUM_H

#include "Reducer.h"

namespace raddle {

/// The sum of `exp(x - max(x))`, in the same pass over `x` as the maximum. Its
/// state is the greatest element so far, and the sum relative to that.
class OnlineSum : public Reducer {
public:
  /// Whether `sum` has that form, with the maximum in the same kernel.
  static bool matches(const KernelSpace &space, ReduceOp sum);

  OnlineSum(KernelBuilder &k, ReduceOp sum, Team *team);

  size_t stateSize() const override { return 2; }
  Vals identity() const override;
  Vals combine(const Vals &a, const Vals &b) const override;
  Vals absorb(const Vals &running, Frame &frame, Val col) const override;
  Val finish(const Vals &state, Frame &rows) const override;

private:
  mlir::Value elements, shift;
};

} // namespace raddle

#endif // RADDLE_LIB_CONVERSION_RADDLETOTILE_ONLINESUM_H
