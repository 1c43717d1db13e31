// Split-KV: which tile of queries a block of multistage attention takes, and
// which share of its keys. Where each sequence has its own length, the blocks
// work that out on the device, so that a long sequence gets more of them.

#pragma once

#include "Common/CrossBlockSplit.h"

namespace raddle {

struct KeyShare {
  CrossBlockSplit split;
  Val firstRow;
  /// Whether this block has any work. Null if the host fixes the split.
  Val exists;
};

/// Sets the kernel's grid, and binds this block's batch and sequence.
KeyShare shareKeys(KernelBuilder &k);

} // namespace raddle
