#include "Reducer.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace raddle;

using Kind = ReduceKind;

static constexpr double kInfinity = std::numeric_limits<double>::infinity();

Reducer::Reducer(KernelBuilder &k, ReduceOp op) : op(op), k(k) {
  Type input = op.getInput().getType().getElementType();
  Type deciding = op.givesIndex() ? input : op.getType().getElementType();
  wide = input.isFloat() ? Type(k.getF32Type())
                         : k.getIntegerType(deciding.isInteger(64) ? 64 : 32);
  bool isShort = k.problem.space->col.extent.range().upper <= Guard::kSmall;
  position = k.getIntegerType(isShort ? 32 : 64);
}

/// The least or the greatest value of `type`, as a number of the type `wide`.
static Val limitOf(TileBuilder &b, Type type, Type wide, bool greatest) {
  if (type.isFloat())
    return b.f32(greatest ? kInfinity : -kInfinity);
  unsigned bits = type.getIntOrFloatBitWidth();
  if (bits == 1)
    return b.constant(b.getIntegerAttr(wide, greatest ? 1 : 0));
  return b.constant(b.getIntegerAttr(wide, greatest ? llvm::maxIntN(bits)
                                                    : llvm::minIntN(bits)));
}

Vals Reducer::identity() const {
  Type input = op.getInput().getType().getElementType();
  switch (op.getKind()) {
  case Kind::Sum:
  case Kind::Mean:
    return {k.constant(k.getZeroAttr(wide))};
  case Kind::Prod:
    return {k.constant(k.getOneAttr(wide))};
  case Kind::Max:
  case Kind::Any:
    return {limitOf(k, input, wide, /*greatest=*/false)};
  case Kind::Min:
  case Kind::All:
    return {limitOf(k, input, wide, /*greatest=*/true)};
  case Kind::ArgMax:
  case Kind::ArgMin: {
    Type key = k.getIntegerType(wide.getIntOrFloatBitWidth());
    return {limitOf(k, key, key, /*greatest=*/false),
            limitOf(k, position, position, /*greatest=*/true)};
  }
  case Kind::Var:
    return Vals(3, k.f32(0));
  }
  llvm_unreachable("unknown kind of reduction");
}

/// An integer that is greater for a better element: NaN is best, and -0 is +0.
Val Reducer::orderKey(Val value) const {
  bool wantsLeast = op.getKind() == Kind::ArgMin;
  if (!wide.isFloat())
    return wantsLeast ? k.map<arith::XOrIOp>(value, value.like(-1)) : value;
  Val zero = k.f32(0);
  Val bits =
      k.bitcast(wantsLeast ? zero - value : zero + value, k.getI32Type());
  Val greatest = bits.like(std::numeric_limits<int32_t>::max());
  Val isNegative = bits < bits.like(0);
  bits = k.select(isNegative, k.map<arith::XOrIOp>(bits, greatest), bits);
  return k.select(k.compare(arith::CmpFPredicate::UNO, value, value), greatest,
                  bits);
}

Val Reducer::loadInput(Frame &frame) const {
  return k.convert(
      frame.evaluate(op.getInput(), k.problem.space->inputIndex(op)), wide);
}

Vals Reducer::load(Frame &frame) const {
  Vals states = {loadInput(frame)};
  if (op.givesIndex()) {
    SizeAnalysis &sizes = k.problem.sizes;
    Exprs index = k.problem.space->inputIndex(op);
    Expr along = sizes.context().constant(0);
    for (auto [dim, size] : llvm::enumerate(sizes.sizesOf(op.getInput())))
      if (op.reduces(static_cast<int64_t>(dim)))
        along = along * size + index[dim];
    states = {orderKey(states[0]), k.convert(frame.emit(along), position)};
  }
  // Welford's state: the mean, the sum of squared deviations and the count.
  if (op.getKind() == Kind::Var)
    states.append({k.f32(0), k.f32(1)});
  Val exists = frame.inBounds(kCols);
  for (auto [state, nothing] : llvm::zip_equal(states, identity()))
    state = k.broadcast(k.select(exists, state, nothing), frame.layout);
  return states;
}

static Vals combineWelford(TileBuilder &k, const Vals &a, const Vals &b) {
  Val count = a[2] + b[2];
  Val share = b[2] / k.map<arith::MaxNumFOp>(count, k.f32(1));
  // The share only weights a difference, so two units in its last place are
  // fine.
  if (auto division = share.value.getDefiningOp<arith::DivFOp>())
    division.setFastmath(arith::FastMathFlags::arcp);
  Val delta = b[0] - a[0];
  Val shift = delta * share;
  Val weighted = delta * a[2];
  return {a[0] + shift, k.map<math::FmaOp>(shift, weighted, a[1] + b[1]),
          count};
}

Vals Reducer::combine(const Vals &a, const Vals &b) const {
  switch (op.getKind()) {
  case Kind::Sum:
  case Kind::Mean:
    return {a[0] + b[0]};
  case Kind::Prod:
    return {a[0] * b[0]};
  case Kind::Max:
  case Kind::Any:
    return {wide.isFloat() ? k.map<arith::MaximumFOp>(a[0], b[0])
                           : k.map<arith::MaxSIOp>(a[0], b[0])};
  case Kind::Min:
  case Kind::All:
    return {wide.isFloat() ? k.map<arith::MinimumFOp>(a[0], b[0])
                           : k.map<arith::MinSIOp>(a[0], b[0])};
  case Kind::ArgMax:
  case Kind::ArgMin: {
    Val ties = equal(a[0], b[0]);
    Val winsTie = ties & (b[1] < a[1]);
    Val wins = winsTie | (a[0] < b[0]);
    return {k.select(wins, b[0], a[0]), k.select(wins, b[1], a[1])};
  }
  case Kind::Var:
    return combineWelford(k, a, b);
  }
  llvm_unreachable("unknown kind of reduction");
}

Vals Reducer::reduceRows(const Vals &states,
                         TileBuilder::Combiner combiner) const {
  int64_t bytes = tile::ReduceOp::scratchBytes(
      cast<RankedTensorType>(states[0].value.getType()));
  if (bytes == 0)
    return k.reduceRows(states, combiner);
  return k.reduceRows(states, combiner,
                      k.allocateShared(bytes * std::ssize(states)));
}

Vals Reducer::combineRows(const Vals &states) const {
  return reduceRows(
      states, [&](const Vals &a, const Vals &b) { return combine(a, b); });
}

Val Reducer::count() const {
  return k.convert(k.size(k.problem.space->col.extent), k.getF32Type());
}

Val Reducer::finish(const Vals &state) const {
  Val result = op.givesIndex() ? state[1] : state[0];
  if (op.getKind() == Kind::Mean)
    result = result / count();
  if (op.getKind() == Kind::Var) {
    Val freedom = count();
    freedom = freedom - k.f32(op.getCorrectionValue());
    result = state[1] / k.map<arith::MaxNumFOp>(freedom, k.f32(0));
  }
  return k.convert(result, op.getType().getElementType());
}

Val Reducer::reduceWhole(Frame &frame) const {
  if (op.getKind() != Kind::Var)
    return finish(combineRows(load(frame)));
  // With the row in registers, two plain sums are cheaper than Welford's.
  Val exists = frame.inBounds(kCols);
  auto sum = [&](Val terms) {
    return reduceRows(
        {k.broadcast(k.select(exists, terms, k.f32(0)), frame.layout)},
        addEach)[0];
  };
  Val input = loadInput(frame);
  Val mean = sum(input);
  mean = mean / count();
  Val deviation = input - mean;
  return finish({mean, sum(deviation * deviation)});
}
