// The checks on what bulk copies and tensor cores read and write.

#pragma once

#include "Machine/Block.h"

namespace raddle::sim {

/// Whether a proxy fence lies between `event` and the holder of `known`.
bool isProxyFenced(const Clock &known, const Event &event);

/// The reads or the writes of one operation in the asynchronous proxy.
class AsyncAccess {
public:
  /// `known` happens before the operation, which is over for whoever knows that
  /// `agent` has passed `time`. `flags` are `Event`'s.
  AsyncAccess(Warp &warp, const Instruction &at, unsigned lane,
              const Clock &known, Agent agent, uint32_t time, unsigned flags);

  /// Each takes at most one aligned piece.
  void checkShared(Block &owner, uint32_t address, unsigned bytes) const;
  void checkGlobal(Allocation &allocation, uint64_t offset,
                   unsigned bytes) const;
  /// Checks and profiles a tensor core's reads of the first `bytes` of each
  /// piece.
  void readMatrix(Block &owner, std::span<const uint32_t> pieces,
                  unsigned bytes) const;

private:
  struct Place {
    Space space;
    uint64_t address;
  };

  bool follows(const Event &earlier, Space space) const;
  void update(Cell &cell, Place place) const;
  [[noreturn]] void report(std::string_view kind, Place place,
                           std::string_view problem) const;
  [[noreturn]] void reportConflict(const Event &earlier, Place place) const;

  Warp &warp;
  const Instruction &at;
  const unsigned lane;
  const Clock &known;
  Event event;
};

} // namespace raddle::sim
