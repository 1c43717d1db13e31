// Finds unordered accesses and reads of memory that was never written.

#ifndef RADDLE_SIMULATOR_MACHINE_RACES_H
#define RADDLE_SIMULATOR_MACHINE_RACES_H

#include "Machine/Access.h"

namespace raddle::sim {

/// Checks and remembers the accesses to the request's current region, which is
/// shared or global, and does the acquiring and releasing of strong ones.
void checkAccesses(const Request &request, const LaneBytes *stored);

/// The copy's `lanes` have been waited for, so they count as written now.
void completeCopy(Warp &warp, const PendingCopy &copy, Mask lanes);

} // namespace raddle::sim

#endif
