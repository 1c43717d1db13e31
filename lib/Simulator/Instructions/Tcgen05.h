// What the files of the `tcgen05` instructions share. Each instruction takes
// effect when it is issued, and only the checks notice a missing wait.

#pragma once

#include "Instructions/MatrixOperands.h"
#include "Instructions/Opcodes.h"
#include "Machine/Checks/TensorRaces.h"

namespace raddle::sim {

/// Takes `.cta_group`, whose number becomes `modes.count`.
void takeBlockGroup(Decoder &d);
/// The value of an operand in brackets, which is an address in tensor memory.
Slot useTensorAddress(Decoder &d, unsigned position);

/// The warp's block, or with `.cta_group::2` its pair in the order of rank.
std::vector<Block *> blockGroupOf(Warp &warp, const Instruction &at,
                                  unsigned lane);
SharedMatrix readMatrixDescriptor(Warp &warp, const Instruction &at,
                                  unsigned position, unsigned lane);

void decodeTensorProduct(Decoder &d);
void decodeTensorCopy(Decoder &d);
void decodeTensorMove(Decoder &d, bool stores);
/// The warp has waited for the loads or the stores of `agent`.
void completeMoves(Warp &warp, Agent &agent);

} // namespace raddle::sim
