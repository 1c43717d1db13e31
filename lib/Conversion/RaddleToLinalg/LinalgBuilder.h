#pragma once

#include "raddle/Conversion/RaddleToLinalg/Passes.h"
#include "raddle/Dialect/Raddle/IR/Builders.h"

namespace raddle::to_linalg {

using Indices = llvm::SmallVector<mlir::AffineExpr>;
using Sizes = llvm::ArrayRef<mlir::OpFoldResult>;
using Values = llvm::SmallVector<mlir::Value>;

/// The element of `tensor` at `indices`, which are in terms of loops.
struct Access {
  mlir::Value tensor;
  Indices indices;
};

enum class Style : uint8_t {
  /// Sums and functions are f64, and each op is lowered by itself.
  Reference,
  /// The program's own types, and named ops. fp8 is decoded by integer ops.
  Portable,
  /// Likewise, for a back end that has fp8.
  NativeFp8,
};

/// Builds `linalg.generic` ops. While it calls a body, it inserts there.
class LinalgBuilder : public mlir::ImplicitLocOpBuilder {
public:
  LinalgBuilder(mlir::Operation *before, Style style, CheckBuilder check)
      : ImplicitLocOpBuilder(before->getLoc(), before), style(style),
        check(check) {}

  const Style style;
  /// Builds a condition that fails the call.
  const CheckBuilder check;
  bool isReference() const { return style == Style::Reference; }
  /// The type in which `element`s are summed.
  mlir::Type sumType(mlir::Type element);
  /// The scalar `number` in that type.
  mlir::Value widen(mlir::Value number);

  using Body = llvm::function_ref<mlir::Value(mlir::ValueRange)>;

  /// The first `count` loops.
  Indices loops(size_t count);
  /// Indexes `tensor` by the first loops.
  Access leading(mlir::Value tensor);
  /// Indexes `tensor` by the last of `rank` loops, but for its static 1s.
  Access broadcast(mlir::Value tensor, size_t rank);

  /// Within a body, the current value of loop `number`.
  mlir::Value loopIndex(size_t number);
  mlir::Value indexValue(mlir::OpFoldResult index);
  mlir::Value index(int64_t number) { return indexValue(getIndexAttr(number)); }
  /// An element of an integer tensor as an index, and the reverse.
  mlir::Value readIndex(mlir::Value tensor, mlir::ValueRange at);
  mlir::Value writeIndex(mlir::Value number, mlir::Value tensor,
                         mlir::ValueRange at);
  mlir::Value indexAsFloat(mlir::Value index, mlir::Type type);

  mlir::Value empty(Sizes sizes, mlir::Type element);
  mlir::Value fill(Sizes sizes, mlir::Value scalar);
  mlir::Value zeros(Sizes sizes, mlir::Type element);

  /// A tensor whose elements `body` computes from those of `inputs`.
  mlir::Value map(Sizes sizes, mlir::Type element,
                  llvm::ArrayRef<Access> inputs, Body body);
  /// Likewise, with each element read from `input` at the indices that
  /// `locate` makes of its own.
  mlir::Value gather(Sizes sizes, mlir::Value input,
                     llvm::function_ref<void(Values &)> locate);

  mlir::Value copy(Sizes sizes, const Access &from);
  mlir::Value converted(mlir::Value tensor, mlir::Type element);
  /// `tensor` in its accumulator type.
  mlir::Value widened(mlir::Value tensor);
  mlir::Value reshaped(mlir::Value tensor, Sizes sizes);

  /// What `build` gives if `condition` holds, else `otherwise`.
  mlir::Value when(mlir::Value condition,
                   llvm::function_ref<mlir::Value()> build,
                   mlir::Value otherwise);
  /// Passes `carried` through `body` for each index from `begin` up to `end`.
  Values loop(mlir::Value begin, mlir::Value end, const Values &carried,
              llvm::function_ref<Values(mlir::Value, const Values &)> body);
  /// Passes `tensor` through `body` for each index within `sizes`, in row-major
  /// order.
  mlir::Value inOrder(
      Sizes sizes, mlir::Value tensor,
      llvm::function_ref<mlir::Value(const Values &index, mlir::Value tensor)>
          body);

  /// Runs `rank` loops, of which those that index no output reduce. `body` maps
  /// the elements of `inputs` and then `outputs` to new ones of `outputs`.
  Values accumulate(size_t rank, llvm::ArrayRef<Access> inputs,
                    llvm::ArrayRef<Access> outputs,
                    llvm::function_ref<Values(mlir::ValueRange)> body);
  mlir::Value accumulate(size_t rank, llvm::ArrayRef<Access> inputs,
                         const Access &output, Body body);
};

} // namespace raddle::to_linalg
