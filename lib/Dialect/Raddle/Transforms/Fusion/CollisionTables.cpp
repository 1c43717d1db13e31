// The *leader* of a position is the last entry that goes to it, which an atomic
// maximum finds. Floats are added up at their leader as fixed-point integers,
// whose sum does not depend on the order.

#include "../PassDetail.h"
#include "Collisions.h"
#include "Steps.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"

using namespace mlir;
using namespace mlir::arith;
using namespace raddle;

namespace {

class Tables : public Collisions {
public:
  Tables(ImplicitLocOpBuilder &b, ScatterOp op, MixedSizes sizes)
      : b(b), op(op), dims(op.getDims()), entries(std::move(sizes)) {
    llvm::sort(dims);
    order = numberEntries(b, dims, entries);
    MixedSizes positions = entries, dest = buildSizes(b, op.getDest());
    if (op.getMask())
      mask = buildBroadcast(b, op.getMask(), entries);
    SmallVector<Value> indices;
    for (auto [dim, given] : llvm::zip_equal(op.getDims(), op.getIndices())) {
      // An entry that is masked off may have any index, and reads position 0.
      Value index = buildBroadcast(b, buildWrapped(b, op, given, dim), entries);
      indices.push_back(mask ? SelectOp::create(b, mask, index, like(index, 0))
                             : index);
      positions[dim] = getAsOpFoldResult(b.createOrFold<MaxSIOp>(
          getValueOrCreateConstantIndexOp(b, b.getLoc(), dest[dim]),
          ConstantIndexOp::create(b, 1)));
    }
    // Entry 0 is the least, so it may stand for none.
    leader =
        read(fill(ReduceKind::Max, order, positions, indices, op.getDims()),
             indices, op.getDims(), order);
  }

  Value findLast() override {
    Value isLeader = CmpIOp::create(b, CmpIPredicate::eq, leader, order);
    return mask ? AndIOp::create(b, isLeader, mask) : isLeader;
  }

  Value sum(Value updates) override {
    Type element = tensorType(updates).getElementType();
    if (element.isFloat())
      return sumFloats(updates);
    return buildCast(
        b, atLeaders(ReduceKind::Sum, buildCast(b, updates, b.getI64Type())),
        element);
  }

private:
  Value like(Value tensor, int64_t number) {
    return buildSplat(
        b, b.getIntegerAttr(tensorType(tensor).getElementType(), number),
        buildSizes(b, tensor));
  }
  Type typeWith(Value tensor, Type element) {
    return tensorType(tensor).clone(element);
  }

  Value fill(ReduceKind kind, Value values, ArrayRef<OpFoldResult> sizes,
             ValueRange indices, ArrayRef<int64_t> along) {
    Value zeros = buildSplat(
        b, b.getZeroAttr(tensorType(values).getElementType()), sizes);
    return ScatterOp::create(
        b, zeros.getType(), values, zeros, indices, mask, along, /*wrap=*/false,
        /*unique=*/false, kind == ReduceKind::Sum, kind == ReduceKind::Max);
  }

  /// Gives as many elements as `each` has.
  Value read(Value table, ValueRange indices, ArrayRef<int64_t> along,
             Value each) {
    MixedSizes sizes = buildSizes(b, each);
    auto whole = llvm::map_to_vector(
        indices, [&](Value index) { return buildBroadcast(b, index, sizes); });
    return GatherOp::create(b,
                            typeWith(each, tensorType(table).getElementType()),
                            table, whole, along);
  }

  SmallVector<Value> placeOfLeader() {
    SmallVector<Value> indices(dims.size());
    Value rest = leader;
    for (size_t number = dims.size(); --number > 0;) {
      Value count = buildCount(b, entries[dims[number]], entries);
      indices[number] = RemUIOp::create(b, rest, count);
      rest = DivUIOp::create(b, rest, count);
    }
    indices.front() = rest;
    return indices;
  }

  Value atLeaders(ReduceKind kind, Value values) {
    return fill(kind, values, buildSizes(b, values), placeOfLeader(), dims);
  }

  /// A bound on the terms of each entry's sum.
  Value countTerms(Value updates) {
    MixedSizes sizes = buildSizes(b, updates);
    // The number of all entries would make a sum depend on the other ones.
    if (isBatchInvariant(op))
      return read(
          atLeaders(ReduceKind::Sum, buildCount(b, b.getIndexAttr(1), sizes)),
          placeOfLeader(), dims, updates);
    return buildCount(
        b,
        buildProduct(b, llvm::map_to_vector(
                            dims, [&](int64_t dim) { return entries[dim]; })),
        sizes);
  }

  Value sumFloats(Value updates) {
    constexpr int64_t kNotFinite = 255;
    Type i64 = b.getI64Type(), f64 = b.getF64Type();
    MixedSizes sizes = buildSizes(b, updates);
    Value bits =
        BitcastOp::create(b, typeWith(updates, b.getI32Type()), updates);
    Value exponents = AndIOp::create(
        b, ShRUIOp::create(b, bits, like(bits, 23)), like(bits, kNotFinite));
    Value top = read(atLeaders(ReduceKind::Max, exponents), placeOfLeader(),
                     dims, updates);
    Value isFinite =
        CmpIOp::create(b, CmpIPredicate::ne, top, like(top, kNotFinite));

    // A term is below 2^(top - 126). Scale it so that all of them fit 63 bits.
    Value count = countTerms(updates);
    Value shift = SubIOp::create(b, math::CountLeadingZerosOp::create(b, count),
                                 buildCast(b, top, i64));
    shift = AddIOp::create(b, shift, like(shift, 126 - 2));
    auto powerOfTwo = [&](Value exponent) {
      Value biased = ShLIOp::create(b, exponent, like(exponent, 52));
      return BitcastOp::create(b, typeWith(biased, f64), biased);
    };
    Value bias = like(shift, 1023);
    Value scaled = MulFOp::create(b, buildFloatCast(b, updates, f64),
                                  powerOfTwo(AddIOp::create(b, bias, shift)));
    Value terms = FPToSIOp::create(b, typeWith(scaled, i64),
                                   math::RoundEvenOp::create(b, scaled));

    // Beside an infinity or a NaN, the sum's halves count the terms of each
    // sign.
    auto flag = [&](CmpFPredicate predicate, double limit, int64_t value) {
      return SelectOp::create(
          b,
          CmpFOp::create(b, predicate, updates, buildLike(b, updates, limit)),
          like(terms, value), like(terms, 0));
    };
    constexpr int64_t kUpperHalf = int64_t{1} << 32;
    Value flags =
        OrIOp::create(b, flag(CmpFPredicate::UEQ, INFINITY, 1),
                      flag(CmpFPredicate::UEQ, -INFINITY, kUpperHalf));
    Value sums =
        atLeaders(ReduceKind::Sum, SelectOp::create(b, isFinite, terms, flags));

    Value total =
        MulFOp::create(b, SIToFPOp::create(b, typeWith(sums, f64), sums),
                       powerOfTwo(SubIOp::create(b, bias, shift)));
    auto infinity = [&](int64_t half, double value) {
      Value counted = AndIOp::create(b, sums, like(sums, half));
      Value occurs =
          CmpIOp::create(b, CmpIPredicate::ne, counted, like(sums, 0));
      return SelectOp::create(b, occurs, buildLike(b, updates, value),
                              buildLike(b, updates, 0));
    };
    Value special = AddFOp::create(b, infinity(kUpperHalf - 1, INFINITY),
                                   infinity(-kUpperHalf, -INFINITY));
    return SelectOp::create(b, isFinite,
                            buildFloatCast(b, total, b.getF32Type()), special);
  }

  ImplicitLocOpBuilder &b;
  ScatterOp op;
  SmallVector<int64_t> dims;
  MixedSizes entries;
  Value mask, order, leader;
};

} // namespace

std::unique_ptr<Collisions>
raddle::fillTables(ImplicitLocOpBuilder &b, ScatterOp op, MixedSizes entries) {
  return std::make_unique<Tables>(b, op, std::move(entries));
}
