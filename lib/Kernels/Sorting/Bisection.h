#pragma once

#include "Emit/TileBuilder.h"

namespace raddle {

/// For each element of a tile in `layout`, how many of the first positions
/// below the scalar `length` are `isBefore`. All elements take the same number
/// of steps, and no step leaves the range.
Val countBefore(Val length, tile::LayoutAttr layout,
                llvm::function_ref<Val(Val position)> isBefore);

/// Integers that compare as `raddle.sort` compares `numbers`.
Val ordinalOf(Val numbers);

/// The `ConstantBuilder` for operands like `tile`.
mlir::Value constantLike(Val tile, mlir::Type type, int64_t number);

} // namespace raddle
