#include "raddle/Target/Chip.h"

#include "mlir/IR/Diagnostics.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace raddle;

static constexpr int64_t kKiB = 1024;
static constexpr StringLiteral kDefaultChip = "sm_89";

static constexpr Chip kChips[] = {
    // A100
    {.name = "sm_80",
     .ptxVersion = 70,
     .multiprocessors = 108,
     .threadsPerMultiprocessor = 2048,
     .sharedBytesPerMultiprocessor = 164 * kKiB,
     .sharedBytesPerBlock = 163 * kKiB,
     .tensorFlopsPerClock = 2048,
     .fmaFlopsPerClock = 128,
     .l2BytesPerClock = 32,
     .hasFp8 = false},
    // L40S
    {.name = "sm_89",
     .ptxVersion = 84,
     .multiprocessors = 142,
     .threadsPerMultiprocessor = 1536,
     .sharedBytesPerMultiprocessor = 100 * kKiB,
     .sharedBytesPerBlock = 99 * kKiB,
     .tensorFlopsPerClock = 1024,
     .fmaFlopsPerClock = 256,
     .l2BytesPerClock = 16,
     .hasFp8 = true},
};

ArrayRef<Chip> raddle::allChips() { return kChips; }

const Chip *raddle::lookupChip(StringRef name, Location loc) {
  for (const Chip &chip : kChips)
    if (chip.name == name || (name.empty() && chip.name == kDefaultChip))
      return &chip;
  emitError(loc) << "unknown target '" << name << "'; the targets are "
                 << listChips([](const Chip &) { return true; });
  return nullptr;
}

std::string raddle::listChips(function_ref<bool(const Chip &)> filter) {
  SmallVector<StringRef> names;
  for (const Chip &chip : kChips)
    if (filter(chip))
      names.push_back(chip.name);
  return llvm::join(names, ", ");
}
