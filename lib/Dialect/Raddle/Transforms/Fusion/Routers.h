// The parts of `expandSorts` that are for the routing of experts.

#pragma once

#include "raddle/Dialect/Raddle/IR/Builders.h"

#include "mlir/Interfaces/FunctionInterfaces.h"

namespace raddle {

/// Rewrites the sorts of small numbers. Returns the *routers*, which are the
/// ops that chose those numbers.
llvm::DenseSet<mlir::Operation *>
countSorts(mlir::FunctionOpInterface function);

/// Turns the `routers` that take a few of a short row into reductions, and
/// with them a choice among groups that comes before.
void expandRouters(mlir::FunctionOpInterface function,
                   const llvm::DenseSet<mlir::Operation *> &routers);

/// Replaces the results of a top-k by the fronts of these whole rows. What
/// normalises its values is done on whole rows too, so that it joins their
/// kernel.
void replaceByFronts(SortOp op, mlir::Value values, mlir::Value positions);

/// `yes` where the integers `x` and `y` are equal, and else `no`.
mlir::Value buildWhereEqual(mlir::ImplicitLocOpBuilder &b, mlir::Value x,
                            mlir::Value y, mlir::Value yes, mlir::Value no);
/// In every column, the least of a row's `numbers` where `x` equals `y`.
mlir::Value buildLeastWhere(mlir::ImplicitLocOpBuilder &b, mlir::Value x,
                            mlir::Value y, mlir::Value numbers);

} // namespace raddle
