#pragma once

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/Builders.h"

namespace raddle::tile {

using Values = llvm::SmallVector<mlir::Value>;

/// Builds the LLVM code of one thread. Unrolling a tile asks for the same
/// scalar many times over, so a pure op is made once, outside every loop that
/// it does not depend on.
class ScalarBuilder : public mlir::ImplicitLocOpBuilder {
public:
  using Value = mlir::Value;

  ScalarBuilder(mlir::Location loc, mlir::Block *entry);

  /// An op without side effects, with one result.
  template <typename Op, typename... Args>
  Value pure(Args &&...args) {
    return place(Op::create(detached, getLoc(), std::forward<Args>(args)...));
  }

  /// While this is set, such ops move out of branches as well as loops.
  bool leavesBranches = false;

  Value constant(mlir::TypedAttr value);
  Value integer(mlir::Type type, int64_t value);
  Value i32(int64_t value) { return integer(getI32Type(), value); }
  Value f32(float value) { return constant(getF32FloatAttr(value)); }

  /// An integer op with a constant on the right.
  template <typename Op>
  Value with(Value lhs, int64_t rhs) {
    return pure<Op>(lhs, integer(lhs.getType(), rhs));
  }
  /// Here and in `scale`, a null value stands for 0.
  Value add(Value a, Value b);
  Value scale(Value a, int64_t factor);
  /// `(value >> shift) % extent`, for a power of two `extent`.
  Value bits(Value value, int64_t shift, int64_t extent);
  Value compare(mlir::LLVM::ICmpPredicate predicate, Value lhs, int64_t rhs);
  Value select(Value condition, Value yes, Value no);
  /// Here a null condition stands for true.
  Value both(Value a, Value b);
  Value bitcast(Value value, mlir::Type type);
  /// Truncates or extends an integer.
  Value resize(Value value, mlir::Type type, bool isSigned);
  /// An intrinsic without side effects.
  Value intrinsic(llvm::StringRef name, mlir::Type type, mlir::ValueRange args);
  /// One PTX instruction that NVVM lacks.
  Values assembly(const llvm::Twine &text, const llvm::Twine &constraints,
                  mlir::TypeRange results, mlir::ValueRange operands,
                  bool hasSideEffects);
  /// The same for an instruction that has only side effects.
  void execute(const llvm::Twine &text, const llvm::Twine &constraints,
               mlir::ValueRange operands) {
    assembly(text, constraints, {}, operands, /*hasSideEffects=*/true);
  }
  Values fields(Value structure);

  /// A null condition stands for true.
  void when(Value condition, llvm::function_ref<void()> build);
  Values branch(Value condition, llvm::function_ref<Values()> yes,
                llvm::function_ref<Values()> no);
  Values loop(Value from, Value to, Value step, mlir::ValueRange initial,
              llvm::function_ref<Values(Value, mlir::ValueRange)> body);
  /// `body` returns whether to continue, and then the carried values; it
  /// returns nothing on failure.
  Values repeatWhile(mlir::ValueRange initial,
                     llvm::function_ref<Values(mlir::ValueRange)> body);

private:
  struct SameOp : llvm::DenseMapInfo<mlir::Operation *> {
    static unsigned getHashValue(const mlir::Operation *op);
    static bool isEqual(const mlir::Operation *a, const mlir::Operation *b);
  };

  /// The body of the function, of a loop or of a branch.
  struct Scope {
    mlir::Block *block;
    bool isLoop;
    llvm::DenseSet<mlir::Operation *, SameOp> ops;
  };

  Value place(mlir::Operation *op);
  mlir::Block *newBlock(mlir::TypeRange arguments);
  void continueIn(mlir::Block *block);

  mlir::OpBuilder detached;
  mlir::Block *entry;
  llvm::SmallVector<Scope> scopes;
  llvm::DenseMap<mlir::Block *, size_t> depths;
  llvm::DenseMap<mlir::Attribute, Value> constants;
};

} // namespace raddle::tile
