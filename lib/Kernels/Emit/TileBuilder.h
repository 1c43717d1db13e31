#pragma once

#include "raddle/Dialect/Tile/Layouts.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Builders.h"

namespace raddle {

using tile::kCols;
using tile::kRows;
using tile::Point;
using tile::withElement;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

class TileBuilder;

/// A scalar or a register tile, with operators, so that a schedule reads like
/// its algorithm. Operands broadcast; comparisons of integers are signed.
struct Val {
  TileBuilder *b = nullptr;
  mlir::Value value;

  explicit operator bool() const { return value != nullptr; }
  mlir::Type element() const;
  Point shape() const;
  /// Null for a scalar.
  tile::LayoutAttr layout() const { return tile::layoutOf(value.getType()); }
  /// A constant of this element type.
  Val like(int64_t number) const;
};
using Vals = llvm::SmallVector<Val, 4>;

class TileBuilder : public mlir::ImplicitLocOpBuilder {
public:
  using ImplicitLocOpBuilder::ImplicitLocOpBuilder;

  Val wrap(mlir::Value value) { return {this, value}; }
  Val constant(mlir::TypedAttr number);
  Val index(int64_t number) { return constant(getIndexAttr(number)); }
  Val boolean(bool value) { return constant(getBoolAttr(value)); }
  Val f32(double number) {
    return constant(getF32FloatAttr(static_cast<float>(number)));
  }

  /// An elementwise op whose result type follows from its operands.
  template <typename Op, typename... StreamedOperands>
  Val map(StreamedOperands... operands) {
    std::array<Val, sizeof...(StreamedOperands)> all = {operands...};
    unify(all);
    return std::apply(
        [&](auto... each) { return wrap(createOrFold<Op>(each.value...)); },
        all);
  }
  /// A single `ex2` instruction, which flushes subnormal results to 0.
  Val roughExp2(Val x);
  Val roughReciprocal(Val x) { return map<tile::ReciprocalOp>(x); }
  /// A copy of the elementwise or constant `op`, on these operands.
  Val apply(mlir::Operation *op, Vals operands);
  /// Broadcasts `values` to the least shape that holds them all.
  void unify(llvm::MutableArrayRef<Val> values);
  Val broadcast(Val value, tile::LayoutAttr layout, Point shape);
  Val broadcast(Val value, tile::LayoutAttr layout) {
    return broadcast(value, layout, layout.getShape());
  }
  /// The element of a scalar, or of a tile that has only one.
  Val scalar(Val value);
  Val iota(tile::LayoutAttr layout, int64_t axis, int64_t run = 1);
  Val slice(Val value, Point offset, tile::LayoutAttr layout);
  Val relabel(Val value, tile::LayoutAttr layout);
  /// Converts the elements' values. Integers are signed, and i1 is 0 or 1.
  Val convert(Val value, mlir::Type element);
  Val bitcast(Val value, mlir::Type element);
  Val compare(mlir::arith::CmpIPredicate predicate, Val lhs, Val rhs);
  Val compare(mlir::arith::CmpFPredicate predicate, Val lhs, Val rhs);
  /// Here and in `&`, a null condition stands for true.
  Val select(Val condition, Val yes, Val no);

  using Combiner = llvm::function_ref<Vals(const Vals &, const Vals &)>;
  Vals reduceRows(const Vals &state, Combiner combine,
                  std::optional<int64_t> scratch = std::nullopt);
  /// The running combination along each row, and its last column.
  std::pair<Val, Val> scanRows(Val input, Combiner combine);

  Val shared(tile::SharedType type, Val offset);
  Val read(Val shared, Val row, Val col, tile::LayoutAttr layout);
  void write(Val value, Val shared);
  void barrier();
  void commit() { tile::CommitOp::create(*this); }
  void wait(int64_t pending) { tile::WaitOp::create(*this, pending); }
  /// Starts a wgmma, which adds to `accumulator` if there is one.
  Val startWgmma(Val lhs, Val rhs, tile::LayoutAttr layout,
                 Val accumulator = {});
  Vals awaitWgmmas(int64_t pending, const Vals &accumulators);

  Vals loop(Val from, Val to, Val step, const Vals &initial,
            llvm::function_ref<Vals(Val, Vals)> body);
  /// A loop from 0 to `count`.
  Vals repeat(Val count, const Vals &initial,
              llvm::function_ref<Vals(Val, Vals)> body) {
    Val zero = index(0);
    return loop(zero, count, index(1), initial, body);
  }
  /// Runs `body` until the first value that it gives, before the carried ones,
  /// is false.
  Vals repeatWhile(const Vals &initial, llvm::function_ref<Vals(Vals)> body);
  /// `build`'s values if `condition` holds, else `otherwise`.
  Vals when(Val condition, llvm::function_ref<Vals()> build,
            const Vals &otherwise = {});

private:
  Vals wrapAll(mlir::ValueRange values);
};

Val operator+(Val a, Val b);
Val operator-(Val a, Val b);
Val operator*(Val a, Val b);
/// Integer division, for operands that are not negative.
Val operator/(Val a, Val b);
Val operator%(Val a, Val b);
Val operator<(Val a, Val b);
Val operator<=(Val a, Val b);
Val operator&(Val a, Val b);
Val operator|(Val a, Val b);
Val equal(Val a, Val b);
Val negate(Val condition);
/// Compares signed integers.
Val min(Val a, Val b);
Val max(Val a, Val b);
/// The combiner of sums.
Vals addEach(const Vals &a, const Vals &b);

inline Val operator+(Val a, int64_t b) { return a + a.like(b); }
inline Val operator*(Val a, int64_t b) { return a * a.like(b); }

} // namespace raddle
