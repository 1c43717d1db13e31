#include "Lowerings.h"

#include "raddle/Analysis/Indexing.h"
#include "raddle/Conversion/RaddleToLinalg/Scalars.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::arith;
using namespace raddle;
using namespace raddle::to_linalg;

static Value readBroadcast(LinalgBuilder &b, Value tensor, Values index) {
  for (auto [coordinate, size] :
       llvm::zip_equal(index, tensorType(tensor).getShape()))
    if (size == 1)
      coordinate = ConstantIndexOp::create(b, 0);
  return tensor::ExtractOp::create(b, tensor, index);
}

/// Where in its table `op` has `entry`, with each index checked.
static Values locate(LinalgBuilder &b, Operation *op, const Values &entry,
                     Sizes table) {
  Indexing indexing = Indexing::of(op).value();
  Values place = entry;
  for (auto [dim, operand] : llvm::zip_equal(indexing.dims, indexing.indices)) {
    Value limit = b.indexValue(table[dim]);
    Value given = IndexCastOp::create(b, b.getIndexType(),
                                      readBroadcast(b, operand.get(), entry));
    place[dim] = given;
    if (indexing.wraps) {
      Value isNegative = CmpIOp::create(b, CmpIPredicate::slt, given,
                                        ConstantIndexOp::create(b, 0));
      place[dim] = SelectOp::create(b, isNegative,
                                    AddIOp::create(b, given, limit), given);
    }
    b.check(b, CmpIOp::create(b, CmpIPredicate::ult, place[dim], limit),
            ("'" + op->getName().getStringRef() +
             "' op has an index out of range for dimension " + Twine(dim) +
             ": it is {0}, but the size is {1}")
                .str(),
            {given, limit});
  }
  return place;
}

template <>
Value to_linalg::lower(LinalgBuilder &b, GatherOp op, Sizes sizes) {
  MixedSizes table = buildSizes(b, op.getSource());
  return b.gather(sizes, op.getSource(),
                  [&](Values &index) { index = locate(b, op, index, table); });
}

template <>
Value to_linalg::lower(LinalgBuilder &b, ScatterOp op, Sizes sizes) {
  auto update = [&](const Values &entry, Value result) {
    auto write = [&]() -> Value {
      Values place = locate(b, op, entry, sizes);
      Value value = tensor::ExtractOp::create(b, op.getUpdates(), entry);
      if (op.getAccumulate()) {
        Value old = tensor::ExtractOp::create(b, result, place);
        value = buildCombined(b, ReduceKind::Sum, old, b.widen(value));
      }
      if (op.getMaximum())
        value =
            buildCombined(b, ReduceKind::Max,
                          tensor::ExtractOp::create(b, result, place), value);
      auto insert = tensor::InsertOp::create(b, value, result, place);
      if (op.getUnique())
        insert->setAttr(RaddleDialect::kUniqueAttr, b.getUnitAttr());
      return insert;
    };
    return op.getMask()
               ? b.when(readBroadcast(b, op.getMask(), entry), write, result)
               : write();
  };
  // The copy keeps a bufferisation from writing to an argument.
  Value start = op.getAccumulate() ? b.widened(op.getDest()) : op.getDest();
  if (start == op.getDest())
    start = b.copy(sizes, b.leading(start));
  return b.converted(b.inOrder(buildSizes(b, op.getUpdates()), start, update),
                     op.getType().getElementType());
}

/// Where a table holds the begin or the end of `bucket`.
static Value cellOf(LinalgBuilder &b, Value bucket, bool isEnd) {
  Value begin = AddIOp::create(b, bucket, bucket);
  return b.createOrFold<AddIOp>(begin, ConstantIndexOp::create(b, isEnd));
}

/// A counting sort, which uses the ends as its counts and then as its cursors.
template <>
Value to_linalg::lower(LinalgBuilder &b, BucketOp op, Sizes sizes) {
  Value buckets = op.getBuckets();
  Value slots = cellOf(b, buckets, /*isEnd=*/false);
  Value zero = ConstantIndexOp::create(b, 0);
  Value one = ConstantIndexOp::create(b, 1);
  auto write = [&](Value table, Value at, Value number) {
    return b.writeIndex(number, table, at);
  };
  auto advanceEnds = [&](Value start, bool fillsSlots) {
    auto visit = [&](const Values &entry, Value table) {
      Value bucket = b.readIndex(op.getIndices(), entry[0]);
      auto advance = [&] {
        Value cell = cellOf(b, bucket, /*isEnd=*/true);
        Value end = b.readIndex(table, cell);
        Value next = write(table, cell, AddIOp::create(b, end, one));
        return fillsSlots ? write(next, AddIOp::create(b, slots, end), entry[0])
                          : next;
      };
      return b.when(CmpIOp::create(b, CmpIPredicate::ult, bucket, buckets),
                    advance, table);
    };
    return b.inOrder(buildSizes(b, op.getIndices()), start, visit);
  };
  Value counts = advanceEnds(b.zeros(sizes, b.getI64Type()), false);
  auto place = scf::ForOp::create(b, zero, buckets, one, Values{counts, zero});
  {
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToStart(place.getBody());
    Value table = place.getRegionIterArg(0), begin = place.getRegionIterArg(1);
    Value cell = cellOf(b, place.getInductionVar(), /*isEnd=*/true);
    Value next = AddIOp::create(b, begin, b.readIndex(table, cell));
    table = write(table, cell, begin);
    table = write(table, SubIOp::create(b, cell, one), begin);
    scf::YieldOp::create(b, Values{table, next});
  }
  return advanceEnds(place.getResult(0), true);
}

template <>
Value to_linalg::lower(LinalgBuilder &b, SegmentSumOp op, Sizes sizes) {
  Value entries = b.indexValue(buildSizes(b, op.getInput())[op.getDim()]);
  Value slots = cellOf(b, b.indexValue(sizes[op.getDim()]), /*isEnd=*/false);
  Value one = ConstantIndexOp::create(b, 1);
  Type f32 = b.getF32Type();
  return b.map(sizes, f32, {}, [&](ValueRange) {
    auto index = llvm::map_to_vector(
        llvm::seq(sizes.size()), [&](size_t dim) { return b.loopIndex(dim); });
    auto bound = [&](bool isEnd) -> Value {
      Value cell = cellOf(b, index[op.getDim()], isEnd);
      return MinUIOp::create(b, b.readIndex(op.getTable(), cell), entries);
    };
    Values range = {bound(false), bound(true)};
    Value nothing = b.widen(ConstantOp::create(b, b.getF32FloatAttr(-0.0F)));
    auto loop = scf::ForOp::create(b, range[0], range[1], one, nothing);
    {
      OpBuilder::InsertionGuard guard(b);
      b.setInsertionPointToStart(loop.getBody());
      Value entry = b.readIndex(
          op.getTable(), b.createOrFold<AddIOp>(slots, loop.getInductionVar()));
      index[op.getDim()] =
          MinUIOp::create(b, entry, SubIOp::create(b, entries, one));
      Value term = b.widen(tensor::ExtractOp::create(b, op.getInput(), index));
      scf::YieldOp::create(
          b, buildCombined(b, ReduceKind::Sum, loop.getRegionIterArg(0), term));
    }
    return scalars::convert(b, loop.getResult(0), f32);
  });
}

template <>
Value to_linalg::lower(LinalgBuilder &b, CheckOp op, Sizes sizes) {
  return b.map(sizes, op.getType().getElementType(),
               {b.leading(op.getInput()), b.leading(op.getCondition())},
               [&](ValueRange elements) {
                 b.check(b, elements[1], op.getMessage(), {});
                 return elements[0];
               });
}
