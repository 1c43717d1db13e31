// A counting sort in one launch. Each block reads all indices and sorts those
// of its own range of buckets, so no block waits for another.

#include "Emit/Algorithm.h"
#include "Emit/ElementwiseEmitter.h"

using namespace mlir;
using namespace raddle;

namespace {

class Sorter {
public:
  explicit Sorter(KernelBuilder &k)
      : k(k), op(cast<BucketOp>(k.problem.root())),
        entries("entry", k.problem.sizes.elementsOf(op.getIndices())),
        step(k.schedule.getTile()[kCols]),
        layout(tile::blockedLayout(k.getContext(), {1, step}, kCols,
                                   /*width=*/1, k.threads)),
        table(k.buffer(k.problem.op.getResult(0))) {}

  void emit() {
    // More blocks would only read the indices more often.
    constexpr int64_t kMostBlocks = 32;
    ExprContext &exprs = k.problem.exprs();
    Expr one = exprs.constant(1);
    Expr buckets = k.problem.sizes.valueOf(op.getBuckets());
    Expr blocks = min(max(ceilDiv(entries.extent + buckets, step), one),
                      exprs.constant(kMostBlocks));
    Val block = k.grid(blocks);
    Val share = k.size(floorDiv(buckets + blocks - 1, blocks));
    first = min(block * share, k.size(buckets));
    last = min(first + share, k.size(buckets));
    Value cursors = k.scratch(blocks, k.getI64Type());

    forEachBucket([&](Val cell, Val exists) {
      write(table, cell + 1, k.index(0), exists);
    });
    k.barrier();
    write(cursors, block, count(), equal(k.iota(layout, kCols), k.index(0)));
    k.barrier();
    forEachBucket([&](Val cell, Val exists) {
      Val length = fetchAdd(table, cell + 1, k.index(0), exists);
      Val begin = fetchAdd(cursors, block, length, exists);
      write(table, cell, begin, exists);
      write(table, cell + 1, begin, exists);
    });
    k.barrier();
    forEachEntry({}, [&](Val entry, Val bucket, Val exists, const Vals &) {
      Val isOwn = exists & (first <= bucket);
      Val slot = fetchAdd(table, bucket * 2 + 1, k.index(1), isOwn);
      write(table, k.size(buckets * 2) + slot, entry, isOwn);
      return Vals();
    });
  }

private:
  Value whole(Val value) { return k.broadcast(value, layout).value; }
  Value wide(Val value) { return whole(k.convert(value, k.getI64Type())); }

  void write(Value buffer, Val offset, Val value, Val mask, bool adds = false) {
    std::array operands = {wide(value), whole(offset), whole(mask)};
    tile::StoreOp::create(k, operands[0], buffer, operands[1], operands[2],
                          kCols, /*width=*/1, /*ragged=*/false, adds);
  }
  Val fetchAdd(Value buffer, Val offset, Val value, Val mask) {
    std::array operands = {wide(value), whole(offset), whole(mask)};
    Value before =
        tile::FetchAddOp::create(k, operands[0].getType(), operands[0], buffer,
                                 operands[1], operands[2]);
    return k.convert(k.wrap(before), k.getIndexType());
  }

  /// Gives `visit` the offsets of the begins of the block's buckets.
  void forEachBucket(function_ref<void(Val cell, Val exists)> visit) {
    k.loop(first, last, k.index(step), {}, [&](Val start, const Vals &) {
      Val bucket = start + k.iota(layout, kCols);
      Val exists = bucket < last;
      visit(bucket * 2, exists);
      return Vals();
    });
  }

  /// An entry `exists` only if its bucket is below the block's last.
  Vals forEachEntry(
      const Vals &initial,
      function_ref<Vals(Val entry, Val bucket, Val exists, const Vals &)>
          visit) {
    Dimension one("one", k.problem.exprs().constant(1));
    Vals range = {k.index(0), k.size(entries.extent), k.index(step)};
    auto body = [&](Val start, const Vals &carried) {
      ElementwiseEmitter emitter(k, layout, {one, k.index(0), 1},
                                 {entries, start, step},
                                 Problem::Assume::Alignment);
      // The kernel's own indices may have only 32 bits.
      Val index = emitter.evaluate(op.getIndices(), entries.variable);
      Val exists = k.compare(arith::CmpIPredicate::ult, index,
                             k.convert(last, k.getI64Type()));
      exists = exists & emitter.inBounds(kCols);
      Val bucket = k.convert(index, k.getIndexType());
      return visit(start + k.iota(layout, kCols), bucket, exists, carried);
    };
    return k.loop(range[0], range[1], range[2], initial, body);
  }

  /// Leaves the length of each bucket in its end. Gives the number of entries
  /// that earlier blocks have.
  Val count() {
    Val none = k.broadcast(k.constant(k.getI64IntegerAttr(0)), layout);
    Vals earlier = forEachEntry(
        {none}, [&](Val, Val bucket, Val exists, const Vals &sums) -> Vals {
          Val isEarlier = exists & (bucket < first);
          Val isOwn = exists & (first <= bucket);
          write(table, bucket * 2 + 1, k.index(1), isOwn, /*adds=*/true);
          return {sums[0] + k.convert(isEarlier, k.getI64Type())};
        });
    int64_t scratch = k.allocateShared(tile::ReduceOp::scratchBytes(
        cast<RankedTensorType>(none.value.getType())));
    return k.reduceRows(earlier, addEach, scratch)[0];
  }

  KernelBuilder &k;
  BucketOp op;
  Dimension entries;
  int64_t step;
  tile::LayoutAttr layout;
  Value table;
  /// The block's range of buckets.
  Val first, last;
};

} // namespace

static void emitBucket(KernelBuilder &k) {
  if (!llvm::equal(k.problem.op.getBody()->back().getOperands(),
                   k.problem.root()->getResults()))
    k.refuse(k.problem.root()) << "must be the only result of its kernel";
  else
    Sorter(k).emit();
}

static ScheduleAttr chooseBucket(Problem &problem) {
  constexpr int64_t kWarps = 16, kPerThread = 4;
  return ScheduleAttr::get(problem.op.getContext(),
                           {1, kWarps * kWarpSize * kPerThread}, kWarps,
                           /*stages=*/1);
}

static std::string checkBucket(Problem &problem, ScheduleAttr schedule) {
  ArrayRef<int64_t> tile = schedule.getTile();
  if (tile.front() != 1 ||
      tile.back() % (kWarpSize * schedule.getWarps().front()) != 0)
    return "its tile must be one row, which its threads divide";
  return checkBlockedSchedule(problem, schedule);
}

namespace raddle {
extern const Algorithm kBucket = {"bucket", withoutTma, chooseBucket,
                                  checkBucket, emitBucket};
} // namespace raddle
