#ifndef RADDLE_LIB_CONVERSION_RADDLETOTILE_REDUCER_H
#define RADDLE_LIB_CONVERSION_RADDLETOTILE_REDUCER_H

#include "Frame.h"

namespace raddle {

/// The arithmetic of one `raddle.reduce`: a state of one to three numbers, and
/// an associative, commutative way to combine two states.
class Reducer {
public:
  Reducer(KernelBuilder &k, ReduceOp op);

  static size_t stateSize(ReduceOp op) {
    return op.getKind() == ReduceKind::Var ? 3 : (op.givesIndex() ? 2 : 1);
  }
  /// The state of no elements, as scalars.
  Vals identity() const;
  /// The state of each element of `frame`'s tile, on its own.
  Vals load(Frame &frame) const;
  Vals combine(const Vals &a, const Vals &b) const;
  /// Combines the columns of a tile of states, over the whole block.
  Vals combineRows(const Vals &states) const;
  /// The op's result, from the state of a whole row.
  Val finish(const Vals &state) const;
  /// The op's result, for rows that `frame` holds whole.
  Val reduceWhole(Frame &frame) const;

  mutable ReduceOp op;

private:
  Val loadInput(Frame &frame) const;
  Val orderKey(Val value) const;
  Val count() const;
  Vals reduceRows(const Vals &states, TileBuilder::Combiner combiner) const;

  KernelBuilder &k;
  /// What the elements are accumulated in, and positions counted in.
  mlir::Type wide, position;
};

} // namespace raddle

#endif // RADDLE_LIB_CONVERSION_RADDLETOTILE_REDUCER_H
