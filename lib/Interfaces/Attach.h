#pragma once

#include "raddle/Dialect/Raddle/IR/RaddleOps.h"

namespace raddle {

/// Attaches `Model` to those of `Ops` that compute a tensor by themselves.
template <template <typename> class Model, typename... Ops>
void attachTo(mlir::MLIRContext &context) {
  auto attach = [&]<typename Op>() {
    if constexpr (!llvm::is_one_of<Op, AssumeOp, KernelOp, YieldOp>())
      Op::template attachInterface<Model<Op>>(context);
  };
  (attach.template operator()<Ops>(), ...);
}

template <template <typename> class Model>
void attachToAll(mlir::MLIRContext &context) {
  attachTo<Model,
#define GET_OP_LIST
#include "raddle/Dialect/Raddle/IR/RaddleOps.cpp.inc"
           >(context);
}

} // namespace raddle
