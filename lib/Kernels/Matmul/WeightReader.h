// Quantised weights stay packed in shared memory, as they lie in global memory.
// Each thread reads the bytes that hold the codes of its fragments, and widens
// them in registers.

#pragma once

#include "StepTables.h"

namespace raddle {

class WeightReader {
public:
  /// The K of what `read` gives.
  static constexpr int64_t kDepth = 64;
  /// About how many instructions a weight takes to widen.
  static constexpr double kInstructions = 3;
  /// Whether the kernel's weights can stay packed in tiles of this size.
  static bool suits(const Problem &problem, int64_t tileK, int64_t cols);
  /// The K of a step. With few rows it is longer, so that a step moves about as
  /// many bytes as one on 16-bit weights.
  static int64_t chooseTileK(const Problem &problem, int64_t rows);
  /// The bytes of all roots' weights for one k and one column.
  static double bytesPerWeight(const Problem &problem);

  /// A stage has `cols` columns, of which the threads of `tables` read `own`.
  WeightReader(KernelBuilder &k, const QuantizedWeights &weights,
               StepTables &tables, int64_t cols, int64_t own);

  /// The tile of words.
  tile::SharedType type() const { return wordType; }
  /// The word that has the weight at [from, col].
  std::pair<Val, Val> wordAt(Val from, Val col) const;
  /// Starts to copy the words of a step into the tile at `offset`.
  void fetch(Val offset, Val from, Val col, const StepSource &source) const;
  /// The weights from [from, firstOwn + col] of the tile at `offset`. `layout`
  /// has `kDepth` rows.
  Val read(Val offset, int64_t from, Val firstOwn, int64_t col,
           tile::LayoutAttr layout) const;
  /// Loads the table of numbers, if there is one. Call it before the loop.
  void prepare();

private:
  /// Where a weight's code lies, from the start of the tile.
  struct Place {
    Point byte;
    int64_t half;
  };
  Place placeOf(Point weight) const;
  tile::LayoutAttr byteLayout(tile::LayoutAttr layout) const;
  Val shiftOf(tile::LayoutAttr layout) const;

  KernelBuilder &k;
  const QuantizedWeights &weights;
  const StepTables &tables;
  tile::SharedType wordType;
  std::optional<size_t> zeros, scales;
  mlir::Type half;
  Val table;
};

} // namespace raddle
