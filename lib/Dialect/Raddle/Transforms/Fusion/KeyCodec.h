// A *key* holds an element's ordinal above a label, such as its position, so
// keys are distinct and their order is stable. A float's key ends with its
// sign, which tells the zeros apart. The best element has the least key.

#pragma once

#include "raddle/Dialect/Raddle/IR/Builders.h"

namespace raddle {

struct Sorted {
  mlir::Value values, positions;
};

class KeyCodec {
public:
  /// For elements of up to 32 bits, and labels below `limit`.
  KeyCodec(mlir::ImplicitLocOpBuilder &b, mlir::Type element, int64_t limit,
           bool descending);

  mlir::Value pack(mlir::Value input, mlir::Value labels) const;
  /// The labels come back as i64 positions.
  Sorted unpack(mlir::Value keys) const;

private:
  mlir::Value like(mlir::Value tensor, int64_t number) const;
  mlir::Value turn(mlir::Value ordinal) const;

  mlir::ImplicitLocOpBuilder &b;
  mlir::Type element, word, key;
  int64_t shift;
  bool descending;
};

} // namespace raddle
