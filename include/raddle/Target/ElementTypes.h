#pragma once

#include "raddle/Artifact/ElementType.h"

#include "mlir/AsmParser/AsmParser.h"
#include "mlir/IR/BuiltinTypes.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/Support/raw_ostream.h"

namespace raddle {

/// The runtime's name for an MLIR type, if it has one.
inline std::optional<ElementType> toElementType(mlir::Type type) {
  std::string name;
  llvm::raw_string_ostream(name) << type;
  for (ElementType element :
       llvm::enum_seq_inclusive(ElementType::I1, ElementType::F32,
                                llvm::force_iteration_on_noniterable_enum))
    if (name == spell(element))
      return element;
  return std::nullopt;
}

/// MLIR's type for a tensor whose `shape` has -1 for each dynamic size.
inline mlir::Type toTensorType(ElementType element, std::vector<int64_t> shape,
                               mlir::MLIRContext *context) {
  llvm::replace(shape, int64_t{-1}, mlir::ShapedType::kDynamic);
  return mlir::RankedTensorType::get(shape,
                                     mlir::parseType(spell(element), context));
}

} // namespace raddle
