#include "raddle/Dialect/Plan/PlanOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace raddle::plan;

#include "raddle/Dialect/Plan/PlanDialect.cpp.inc"

#define GET_TYPEDEF_CLASSES
#include "raddle/Dialect/Plan/PlanTypes.cpp.inc"

#define GET_OP_CLASSES
#include "raddle/Dialect/Plan/PlanOps.cpp.inc"

void PlanDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "raddle/Dialect/Plan/PlanOps.cpp.inc"
      >();
  addTypes<BufferType, TensorMapType>();
}

LogicalResult SizeOp::verify() {
  auto argument = getArgument().getDefiningOp<ArgumentOp>();
  if (!argument)
    return emitOpError() << "needs a plan.argument";
  if (getDim() >= argument.getTensorType().getShape().size())
    return emitOpError() << "dimension " << getDimAttr().getInt()
                         << " is out of range for " << argument.getTensorType();
  return success();
}

LogicalResult TensorMapOp::verify() {
  size_t rank = getSizes().size();
  if (getStrides().size() + 1 != rank || getBox().size() != rank)
    return emitOpError()
           << "needs a side of the box for each size and a stride "
              "for all but the first, but has "
           << rank << " sizes, " << getStrides().size() << " strides and "
           << getBox().size() << " sides";
  return success();
}

LogicalResult LaunchOp::verifySymbolUses(SymbolTableCollection &symbols) {
  if (!isa_and_present<gpu::GPUModuleOp, gpu::BinaryOp>(
          symbols.lookupNearestSymbolFrom(*this, getKernelAttr())))
    return emitOpError() << getKernelAttr()
                         << " is not a gpu.module or a gpu.binary";
  return success();
}
