#include "raddle/Target/Chip.h"

#include "raddle/Artifact/Target.h"
#include "raddle/Target/Peaks.h"

#include "mlir/IR/Diagnostics.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace raddle;

static constexpr int64_t kKiB = 1024;
static constexpr StringLiteral kDefaultChip = "sm_90a";

/// mma.sync reaches a quarter of its peak. L2 is taken to feed tiles of 256 x
/// 256 at the full rate, since the best published GEMMs come close to that.
static constexpr Chip kB200 = {.name = "sm_100",
                               .ptxVersion = 86,
                               .multiprocessors = 148,
                               .threadsPerMultiprocessor = 2048,
                               .sharedBytesPerMultiprocessor = 228 * kKiB,
                               .sharedBytesPerBlock = 227 * kKiB,
                               .tensorFlopsPerClock = 2048,
                               .fmaFlopsPerClock = 256,
                               .l2BytesPerClock = 64,
                               .hasFp8 = true,
                               .clusterBlocks = 8,
                               .hasDependentLaunch = true};

static constexpr Chip kRtxPro6000 = {.name = "sm_120",
                                     .ptxVersion = 87,
                                     .multiprocessors = 188,
                                     .threadsPerMultiprocessor = 1536,
                                     .sharedBytesPerMultiprocessor = 100 * kKiB,
                                     .sharedBytesPerBlock = 99 * kKiB,
                                     .tensorFlopsPerClock = 1024,
                                     .fmaFlopsPerClock = 256,
                                     .l2BytesPerClock = 16,
                                     .hasFp8 = true,
                                     .clusterBlocks = 8,
                                     .hasDependentLaunch = true};

/// The target whose code runs only within the family of `chip`.
static constexpr Chip withFamilyFeatures(const Chip &chip, StringLiteral name,
                                         Mma mma, int64_t asyncFlopsPerClock) {
  Chip family = chip;
  family.name = name;
  family.ptxVersion = 88;
  family.mma = mma;
  family.asyncFlopsPerClock = asyncFlopsPerClock;
  family.hasTma = family.hasStmatrix = family.hasScaledMma = true;
  return family;
}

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
    // A10
    {.name = "sm_86",
     .ptxVersion = 71,
     .multiprocessors = 72,
     .threadsPerMultiprocessor = 1536,
     .sharedBytesPerMultiprocessor = 100 * kKiB,
     .sharedBytesPerBlock = 99 * kKiB,
     .tensorFlopsPerClock = 1024,
     .fmaFlopsPerClock = 256,
     .l2BytesPerClock = 16,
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
    // H100 SXM. mma.sync reaches about two thirds of its peak.
    {.name = "sm_90a",
     .ptxVersion = 84,
     .multiprocessors = 132,
     .threadsPerMultiprocessor = 2048,
     .sharedBytesPerMultiprocessor = 228 * kKiB,
     .sharedBytesPerBlock = 227 * kKiB,
     .tensorFlopsPerClock = 2730,
     .fmaFlopsPerClock = 256,
     .l2BytesPerClock = 46,
     .hasFp8 = true,
     .mma = Mma::Warpgroup,
     .asyncFlopsPerClock = 4096,
     .hasTma = true,
     .hasStmatrix = true,
     .clusterBlocks = 16,
     .hasDependentLaunch = true},
    kB200,
    withFamilyFeatures(kB200, "sm_100f", Mma::TensorMemory, 8192),
    kRtxPro6000,
    withFamilyFeatures(kRtxPro6000, "sm_120f", Mma::Warp, 0),
};

static constexpr Peaks kB200Peaks = {"B200", 8e12, 2250e12, 75e12, 1.965e9};
static constexpr Peaks kRtxPro6000Peaks = {"RTX PRO 6000", 1.792e12, 504e12,
                                           126e12, 2.617e9};

/// In the order of `kChips`.
static constexpr Peaks kPeaks[] = {
    {"A100 80 GB", 2.039e12, 312e12, 19.5e12, 1.41e9},
    {"A10", 0.6e12, 125e12, 31.2e12, 1.695e9},
    {"L40S", 0.864e12, 362e12, 91.6e12, 2.52e9},
    {"H100 SXM", 3.35e12, 989e12, 67e12, 1.98e9},
    kB200Peaks,
    kB200Peaks,
    kRtxPro6000Peaks,
    kRtxPro6000Peaks,
};
static_assert(std::size(kPeaks) == std::size(kChips));

ArrayRef<Chip> raddle::allChips() { return kChips; }

const Peaks &raddle::peaksOf(const Chip &chip) {
  auto isSame = [&](const Chip &known) { return known.name == chip.name; };
  return kPeaks[llvm::find_if(kChips, isSame) - kChips];
}

const Chip *raddle::lookupChip(StringRef name, Location loc) {
  for (const Chip &chip : kChips)
    if (chip.name == name || (name.empty() && chip.name == kDefaultChip))
      return &chip;
  if (name.contains(','))
    emitError(loc)
        << "'" << name
        << "' names several targets, which only an artifact can hold";
  else
    emitError(loc) << "unknown target '" << name << "'; the targets are "
                   << listChips([](const Chip &) { return true; });
  return nullptr;
}

SmallVector<const Chip *> raddle::lookupChips(StringRef names, Location loc) {
  SmallVector<StringRef> parts;
  names.split(parts, ',', /*MaxSplit=*/-1, /*KeepEmpty=*/false);
  if (parts.empty())
    parts.push_back(names);
  SmallVector<const Chip *> chips;
  for (StringRef name : parts) {
    const Chip *chip = lookupChip(name, loc);
    if (!chip)
      return {};
    if (!llvm::is_contained(chips, chip))
      chips.push_back(chip);
  }
  return chips;
}

const Chip *raddle::bestChipFor(int capability) {
  for (const Chip &chip : llvm::reverse(kChips))
    if (artifact::Target(chip.name).runsOn(capability))
      return &chip;
  return nullptr;
}

std::string raddle::listChips(function_ref<bool(const Chip &)> filter) {
  SmallVector<StringRef> names;
  for (const Chip &chip : kChips)
    if (filter(chip))
      names.push_back(chip.name);
  return llvm::join(names, ", ");
}
