// The read-only registers such as %tid.x.

#pragma once

#include "Machine/Kernel.h"

namespace raddle::sim {

const SpecialRegister *findSpecialRegister(std::string_view name);

/// What the addresses of a block's shared variables have in their top bits.
extern const SpecialRegister sharedTag;
/// The address of `.extern .shared` arrays, known once a kernel is decoded.
extern const SpecialRegister dynamicSharedAddress;

/// Whether `name` is one of the clocks, which `readClock` reads.
bool isClock(std::string_view name);
void readClock(Warp &warp, const Instruction &instruction, Mask lanes);

} // namespace raddle::sim
