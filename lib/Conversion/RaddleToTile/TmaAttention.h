// Hopper's attention: a producer loads by TMA, and each consumer passes over
// the keys with 64 queries.

#ifndef RADDLE_LIB_CONVERSION_RADDLETOTILE_TMAATTENTION_H
#define RADDLE_LIB_CONVERSION_RADDLETOTILE_TMAATTENTION_H

#include "KernelBuilder.h"

namespace raddle {

/// Null if `tma` is not possible.
ScheduleAttr chooseTmaAttention(Problem &problem);
std::string checkTmaAttention(Problem &problem, ScheduleAttr schedule);
void emitTmaAttention(KernelBuilder &k);

} // namespace raddle

#endif // RADDLE_LIB_CONVERSION_RADDLETOTILE_TMAATTENTION_H
