// A host compiler's own attributes, such as `host.tag`, follow an op through
// Raddle's passes.

#pragma once

#include "mlir/IR/Operation.h"

namespace raddle {

/// Gives `to` those of the host's attributes on `from` that it lacks.
void handOnAttributes(mlir::Operation *from, mlir::Operation *to);

/// At the end of its life, hands on the host's attributes of `op` to the ops on
/// tensors that have been built just before it. `op` may be erased by then, but
/// not its neighbours.
class Inheritance {
public:
  explicit Inheritance(mlir::Operation *op);
  Inheritance(const Inheritance &) = delete;
  Inheritance &operator=(const Inheritance &) = delete;
  ~Inheritance();

private:
  llvm::SmallVector<mlir::NamedAttribute, 0> attributes;
  mlir::Block *block;
  mlir::Operation *before, *after;
};

} // namespace raddle
