#include "TileBuilder.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace raddle;

using arith::CmpFPredicate;
using arith::CmpIPredicate;
using tile::LayoutAttr;

static SmallVector<Value> unwrap(ArrayRef<Val> values) {
  return llvm::map_to_vector(values, [](Val val) { return val.value; });
}

static RankedTensorType tileType(Point shape, Type element, LayoutAttr layout) {
  return RankedTensorType::get(shape, element, layout);
}

Type Val::element() const { return getElementTypeOrSelf(value); }

Point Val::shape() const {
  auto tile = dyn_cast<RankedTensorType>(value.getType());
  return tile ? Point{tile.getDimSize(kRows), tile.getDimSize(kCols)}
              : Point{1, 1};
}

Val Val::like(int64_t number) const {
  if (element().isFloat())
    return b->constant(b->getFloatAttr(element(), static_cast<double>(number)));
  return b->constant(b->getIntegerAttr(element(), number));
}

Vals TileBuilder::wrapAll(ValueRange values) {
  return Vals(llvm::map_range(values, [&](Value v) { return wrap(v); }));
}

Val TileBuilder::constant(TypedAttr number) {
  return wrap(arith::ConstantOp::create(*this, number));
}

//===----------------------------------------------------------------------===//
// Registers
//===----------------------------------------------------------------------===//

void TileBuilder::unify(MutableArrayRef<Val> values) {
  LayoutAttr layout;
  Point shape = {1, 1};
  for (Val val : values) {
    if (LayoutAttr own = val.layout())
      layout = own;
    for (int64_t axis : {kRows, kCols})
      shape[axis] = std::max(shape[axis], val.shape()[axis]);
  }
  if (layout)
    for (Val &val : values)
      val = broadcast(val, layout, shape);
}

Val TileBuilder::broadcast(Val value, LayoutAttr layout, Point shape) {
  Type type = tileType(shape, value.element(), layout);
  if (type == value.value.getType())
    return value;
  return wrap(tile::BroadcastOp::create(*this, type, value.value));
}

Val TileBuilder::roughExp2(Val x) {
  return wrap(createOrFold<math::Exp2Op>(x.value, arith::FastMathFlags::afn));
}

Val TileBuilder::apply(Operation *op, Vals operands) {
  unify(operands);
  Operation *copy = clone(*op);
  copy->setOperands(unwrap(operands));
  Value result = copy->getResult(0);
  if (!operands.empty())
    result.setType(withElement(operands.front().value.getType(),
                               getElementTypeOrSelf(result)));
  return wrap(result);
}

Val TileBuilder::scalar(Val value) {
  if (!tile::isTile(value.value.getType()))
    return value;
  return wrap(tile::ScalarOp::create(*this, value.element(), value.value));
}

Val TileBuilder::iota(LayoutAttr layout, int64_t axis, int64_t run) {
  Point shape = layout.getShape();
  shape[1 - axis] = 1;
  return wrap(tile::IotaOp::create(
      *this, tileType(shape, getIndexType(), layout), axis, run));
}

Val TileBuilder::slice(Val value, Point offset, LayoutAttr layout) {
  Type type = tileType(layout.getShape(), value.element(), layout);
  if (type == value.value.getType())
    return value;
  return wrap(tile::SliceOp::create(*this, type, value.value, offset[kRows],
                                    offset[kCols]));
}

Val TileBuilder::relabel(Val value, LayoutAttr layout) {
  return wrap(tile::RelabelOp::create(
      *this, tileType(layout.getShape(), value.element(), layout),
      value.value));
}

Val TileBuilder::convert(Val value, Type element) {
  using namespace arith;
  Type from = value.element();
  Type type = withElement(value.value.getType(), element);
  if (from == element)
    return value;
  if (from.isIndex() && element.isFloat())
    return convert(convert(value, getI64Type()), element);
  if (from.isIndex() || element.isIndex())
    return wrap(IndexCastOp::create(*this, type, value.value));
  if (from.isInteger() && element.isFloat())
    return wrap(SIToFPOp::create(*this, type, value.value));
  bool widens = from.getIntOrFloatBitWidth() < element.getIntOrFloatBitWidth();
  if (from.isFloat())
    return widens ? wrap(ExtFOp::create(*this, type, value.value))
                  : wrap(TruncFOp::create(*this, type, value.value));
  if (from.isInteger(1))
    return wrap(ExtUIOp::create(*this, type, value.value));
  return widens ? wrap(ExtSIOp::create(*this, type, value.value))
                : wrap(TruncIOp::create(*this, type, value.value));
}

Val TileBuilder::bitcast(Val value, Type element) {
  return wrap(arith::BitcastOp::create(
      *this, withElement(value.value.getType(), element), value.value));
}

Val TileBuilder::compare(CmpIPredicate predicate, Val lhs, Val rhs) {
  std::array both = {lhs, rhs};
  unify(both);
  return wrap(
      arith::CmpIOp::create(*this, predicate, both[0].value, both[1].value));
}

Val TileBuilder::compare(CmpFPredicate predicate, Val lhs, Val rhs) {
  std::array both = {lhs, rhs};
  unify(both);
  return wrap(
      arith::CmpFOp::create(*this, predicate, both[0].value, both[1].value));
}

Val TileBuilder::select(Val condition, Val yes, Val no) {
  return condition ? map<arith::SelectOp>(condition, yes, no) : yes;
}

Vals TileBuilder::reduceRows(const Vals &state, Combiner combine,
                             std::optional<int64_t> scratch) {
  auto types = llvm::map_to_vector(state, [](Val val) -> Type {
    return cast<RankedTensorType>(val.value.getType())
        .clone({val.shape()[kRows], 1});
  });
  auto reduce =
      tile::ReduceOp::create(*this, types, unwrap(state),
                             scratch ? getI64IntegerAttr(*scratch) : nullptr);
  InsertionGuard guard(*this);
  Block *body = createBlock(&reduce.getRegion());
  std::array<Vals, 2> sides;
  for (Vals &side : sides)
    for (Val val : state)
      side.push_back(wrap(body->addArgument(val.element(), getLoc())));
  tile::YieldOp::create(*this, unwrap(combine(sides[0], sides[1])));
  return wrapAll(reduce.getResults());
}

std::pair<Val, Val> TileBuilder::scanRows(Val input, Combiner combine) {
  auto type = cast<RankedTensorType>(input.value.getType());
  auto scan = tile::ScanOp::create(
      *this, type, type.clone({input.shape()[kRows], 1}), input.value);
  InsertionGuard guard(*this);
  Block *body = createBlock(&scan.getRegion());
  Val before = wrap(body->addArgument(input.element(), getLoc()));
  Val after = wrap(body->addArgument(input.element(), getLoc()));
  tile::YieldOp::create(*this, unwrap(combine({before}, {after})));
  return {wrap(scan.getResult()), wrap(scan.getTotals())};
}

//===----------------------------------------------------------------------===//
// Shared memory and control flow
//===----------------------------------------------------------------------===//

Val TileBuilder::shared(tile::SharedType type, Val offset) {
  return wrap(tile::SharedOp::create(*this, type, offset.value));
}

Val TileBuilder::read(Val shared, Val row, Val col, LayoutAttr layout) {
  Type element = cast<tile::SharedType>(shared.value.getType()).getElement();
  return wrap(tile::ReadOp::create(*this,
                                   tileType(layout.getShape(), element, layout),
                                   shared.value, row.value, col.value));
}

void TileBuilder::write(Val value, Val shared) {
  tile::WriteOp::create(*this, value.value, shared.value);
}

void TileBuilder::barrier() { gpu::BarrierOp::create(*this); }

Val TileBuilder::startWgmma(Val lhs, Val rhs, LayoutAttr layout,
                            Val accumulator) {
  Val common = isa<tile::SharedType>(lhs.value.getType()) ? lhs : rhs;
  Type element = cast<tile::SharedType>(common.value.getType()).getElement();
  return wrap(tile::WgmmaOp::create(
      *this, tileType(layout.getShape(), tile::sumTypeOf(element), layout),
      lhs.value, rhs.value, accumulator.value));
}

Vals TileBuilder::awaitWgmmas(int64_t pending, const Vals &accumulators) {
  SmallVector<Value> values = unwrap(accumulators);
  return wrapAll(tile::WgmmaWaitOp::create(*this, ValueRange(values).getTypes(),
                                           pending, values)
                     .getResults());
}

Vals TileBuilder::loop(Val from, Val to, Val step, const Vals &initial,
                       function_ref<Vals(Val, Vals)> body) {
  auto loop = scf::ForOp::create(
      *this, from.value, to.value, step.value, unwrap(initial),
      [](OpBuilder &, Location, Value, ValueRange) {});
  InsertionGuard guard(*this);
  setInsertionPointToStart(loop.getBody());
  Vals next =
      body(wrap(loop.getInductionVar()), wrapAll(loop.getRegionIterArgs()));
  scf::YieldOp::create(*this, unwrap(next));
  return wrapAll(loop.getResults());
}

Vals TileBuilder::repeatWhile(const Vals &initial,
                              function_ref<Vals(Vals)> body) {
  SmallVector<Value> values = unwrap(initial);
  auto loop = scf::WhileOp::create(
      *this, ValueRange(values).getTypes(), values, /*beforeBuilder=*/nullptr,
      [](OpBuilder &b, Location loc, ValueRange carried) {
        scf::YieldOp::create(b, loc, carried);
      });
  InsertionGuard guard(*this);
  setInsertionPointToStart(loop.getBeforeBody());
  SmallVector<Value> next = unwrap(body(wrapAll(loop.getBeforeArguments())));
  scf::ConditionOp::create(*this, next.front(), ValueRange(next).drop_front());
  return wrapAll(loop.getResults());
}

Vals TileBuilder::when(Val condition, function_ref<Vals()> build,
                       const Vals &otherwise) {
  SmallVector<Value> skipped = unwrap(otherwise);
  auto choice = scf::IfOp::create(
      *this, ValueRange(skipped).getTypes(), condition.value,
      /*addThenBlock=*/true, /*addElseBlock=*/!skipped.empty());
  InsertionGuard guard(*this);
  setInsertionPointToStart(choice.thenBlock());
  Vals built = build();
  scf::YieldOp::create(*this, unwrap(built));
  if (!skipped.empty()) {
    setInsertionPointToStart(choice.elseBlock());
    scf::YieldOp::create(*this, skipped);
  }
  return wrapAll(choice.getResults());
}

//===----------------------------------------------------------------------===//
// Operators
//===----------------------------------------------------------------------===//

template <typename IntegerOp, typename FloatOp>
static Val arithmetic(Val a, Val b) {
  return a.element().isFloat() ? a.b->map<FloatOp>(a, b)
                               : a.b->map<IntegerOp>(a, b);
}

static Val comparison(CmpIPredicate integers, CmpFPredicate floats, Val a,
                      Val b) {
  return a.element().isFloat() ? a.b->compare(floats, a, b)
                               : a.b->compare(integers, a, b);
}

Val raddle::operator+(Val a, Val b) {
  return arithmetic<arith::AddIOp, arith::AddFOp>(a, b);
}
Val raddle::operator-(Val a, Val b) {
  return arithmetic<arith::SubIOp, arith::SubFOp>(a, b);
}
Val raddle::operator*(Val a, Val b) {
  return arithmetic<arith::MulIOp, arith::MulFOp>(a, b);
}
Val raddle::operator/(Val a, Val b) {
  return arithmetic<arith::DivUIOp, arith::DivFOp>(a, b);
}
Val raddle::operator%(Val a, Val b) { return a.b->map<arith::RemUIOp>(a, b); }
Val raddle::operator<(Val a, Val b) {
  return comparison(CmpIPredicate::slt, CmpFPredicate::OLT, a, b);
}
Val raddle::operator<=(Val a, Val b) {
  return comparison(CmpIPredicate::sle, CmpFPredicate::OLE, a, b);
}
Val raddle::equal(Val a, Val b) {
  return comparison(CmpIPredicate::eq, CmpFPredicate::OEQ, a, b);
}
Val raddle::operator&(Val a, Val b) {
  if (!a || !b)
    return a ? a : b;
  return a.b->map<arith::AndIOp>(a, b);
}
Val raddle::operator|(Val a, Val b) { return a.b->map<arith::OrIOp>(a, b); }
Val raddle::negate(Val condition) {
  return equal(condition, condition.like(0));
}

Val raddle::min(Val a, Val b) { return a.b->map<arith::MinSIOp>(a, b); }
Val raddle::max(Val a, Val b) { return a.b->map<arith::MaxSIOp>(a, b); }

Vals raddle::addEach(const Vals &a, const Vals &b) {
  Vals accumulators;
  for (auto [left, right] : llvm::zip_equal(a, b))
    accumulators.push_back(left + right);
  return accumulators;
}
