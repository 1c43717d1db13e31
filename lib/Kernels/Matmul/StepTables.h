// Scales and zeros, of which each step of a GEMM needs a few for each row or
// column. A load for each step would stall it, so the threads compute those of
// many steps at once, and keep them in shared memory.

#pragma once

#include "Gemm.h"

namespace raddle {

class StepTables {
public:
  /// An entry for each `run` of K, and for each of some `lines` along `axis` of
  /// the result.
  struct Table {
    TensorElement source;
    Dimension dimK;
    int64_t axis, lines, run;
    mlir::Type element;
    /// For a `source` of integers.
    bool isSigned = true;
  };
  /// About what the tables take for each thread that reads them.
  static constexpr int64_t kBytesPerThread = 72;

  /// Each of the `groups` of `threads` threads has its own tables.
  StepTables(KernelBuilder &k, int64_t threads, int64_t groups = 1)
      : k(k), threads(threads), groups(groups) {}

  /// Returns the table's number.
  size_t add(Table table);
  /// Call this after the last `add`, and before the warps specialize.
  void allocate();
  /// All threads of the `group` call this at the start of each step. Their
  /// lines start at `origin`.
  void enter(Val step, const Steps &steps, TileOrigin origin, Val group);
  /// The entries for the K from `from` in this step, and the lines from `line`
  /// on. `layout` has the lines along the table's axis, and if it has one entry
  /// for each line, anything along the other.
  Val read(size_t number, tile::LayoutAttr layout, int64_t line,
           int64_t from = 0, int64_t depth = 1) const;

private:
  int64_t entriesPerStep(const Table &table) const {
    return std::max<int64_t>(tileK / table.run, 1);
  }
  tile::SharedType typeOf(const Table &table) const;
  Val compute(const Table &table, Val step, const Steps &steps,
              TileOrigin origin);

  KernelBuilder &k;
  int64_t threads, groups, tileK = k.schedule.getTile()[2];
  llvm::SmallVector<Table, 0> tables;
  /// The steps that the tables hold.
  int64_t period = 1;
  int64_t first = 0, bytes = 0;
  llvm::SmallVector<int64_t> offsets;
  /// The place of the current step in the tables, and the group's offset.
  Val place, own;
};

} // namespace raddle
