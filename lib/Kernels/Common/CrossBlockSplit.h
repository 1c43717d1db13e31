#pragma once

// The cross-block combine of long reductions, split-K and split-KV. Each block
// of a split tile publishes a partial result and increments a counter. The last
// one combines all results in a fixed order, so no block waits and the bits are
// the same on every run.

#include "Emit/KernelBuilder.h"

namespace raddle {

/// Into how many parts to split each of `tiles`, so that there are about
/// `blocks` blocks and each takes at least `leastSteps` of a tile's `steps`.
Expr countParts(Expr tiles, int64_t blocks, Expr steps, int64_t leastSteps);

/// A grid with `parts` blocks for each tile. Block `part` takes the steps
/// `part`, `part + count`, and so on.
struct CrossBlockSplit {
  CrossBlockSplit(KernelBuilder &k, Expr tiles, Expr parts)
      : CrossBlockSplit(k, tiles, parts, k.grid(tiles * parts)) {}
  /// For a kernel that assigns work items to its blocks itself.
  CrossBlockSplit(KernelBuilder &k, Expr tiles, Expr parts, Val block);

  Expr tiles, parts;
  /// How far apart the partial results of two tiles lie. This is `parts`,
  /// unless the kernel gives each tile its own `count`.
  Expr spacing;
  Val count, tile, part;
};

/// The partial results of a split, in the workspace.
class Partials {
public:
  /// Makes room for the first `rows` rows of the states of `tiles` tiles.
  Partials(KernelBuilder &k, const CrossBlockSplit &split, Expr tiles,
           int64_t rows)
      : k(k), split(split), tiles(tiles), rows(rows) {}

  /// Writes this block's states, in the rows where `mask` holds.
  void write(const Vals &states, Val mask = {});
  /// Like `write`, and returns whether this block is the last of its tile.
  Val publish(const Vals &states, Val mask = {});
  /// The published states of `part`, at the coordinates `row` and `col` in
  /// `layout`. Where `mask` is false they are `nothing`.
  Vals load(tile::LayoutAttr layout, Val part, Val row, Val col, Val mask,
            const Vals &nothing);

private:
  struct Table {
    mlir::Value buffer;
    int64_t cols;
  };
  /// The offsets and the mask of an access, and its width.
  std::tuple<mlir::Value, mlir::Value, int64_t> locate(const Table &table,
                                                       tile::LayoutAttr layout,
                                                       Val part, Val row,
                                                       Val col, Val mask);

  KernelBuilder &k;
  const CrossBlockSplit &split;
  Expr tiles;
  int64_t rows;
  llvm::SmallVector<Table> tables;
};

} // namespace raddle
