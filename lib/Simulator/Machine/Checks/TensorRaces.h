// The checks on what `tcgen05` instructions read and write.

#pragma once

#include "Machine/Checks/AsyncRaces.h"

namespace raddle::sim {

/// One instruction's accesses to tensor memory, and to shared memory if it is
/// an `mma` or a `cp`.
class TensorAccess {
public:
  enum Kind : uint8_t { Load, Store, Product, Copy, Release };
  /// An `mma` or a `cp` belongs to the thread of `lane`.
  TensorAccess(Warp &warp, const Instruction &at, unsigned lane, Kind kind);

  void read(Block &owner, TensorArea area) const { check(owner, area, false); }
  void write(Block &owner, TensorArea area) const { check(owner, area, true); }
  /// Reads the first `bytes` of each piece.
  void readShared(Block &owner, std::span<const uint32_t> pieces,
                  unsigned bytes) const;

  [[noreturn]] void refuse(std::string_view why) const {
    warp.fault("invalid_operand", at, lane, why);
  }

private:
  void check(Block &owner, TensorArea area, bool writes) const;
  bool follows(const Event &earlier, const Clock &clock) const;
  void requireOrder(const Event &earlier, TensorArea place, bool writes) const;

  Warp &warp;
  const Instruction &at;
  const unsigned lane;
  const Kind kind;
  const bool strict;
  Clock known;
  Agent agent;
};

} // namespace raddle::sim
