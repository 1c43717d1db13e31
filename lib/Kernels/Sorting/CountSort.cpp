// A stable counting sort in one launch. Each value has a block, which reads all
// keys twice, so no block waits for another. Each warp takes a share of them.

#include "Emit/Algorithm.h"
#include "Emit/ElementwiseEmitter.h"

using namespace mlir;
using namespace raddle;

namespace {

class CountSort {
public:
  explicit CountSort(KernelBuilder &k)
      : k(k), op(cast<CountSortOp>(k.problem.root())), space(*k.problem.space),
        warps(k.schedule.getTile()[kRows]), step(k.schedule.getTile()[kCols]),
        layout(tile::warpRowLayout(k.getContext(), {warps, step}, /*width=*/1,
                                   k.threads)),
        value(k.grid(space.batch.extent)) {}

  void emit() {
    Val none = k.broadcast(k.index(0), layout);
    Vals counts = forEachKey(
        {none, none}, [&](Val, Val isLess, Val isOwn, const Vals &sums) {
          return addEach(sums, {count(isLess), count(isOwn)});
        });
    counts = k.reduceRows(counts, addEach);
    auto [first, end] = placeWarps(counts[0], counts[1]);
    Val isLeader = equal(k.iota(layout, kRows), k.index(0));
    store(op.getEnds(), end, value, isLeader);
    forEachKey({first}, [&](Val entry, Val, Val isOwn, const Vals &next) {
      // Most tiles have none of the block's keys if there are many values.
      Val isAny = k.wrap(tile::VoteOp::create(k, isOwn.value));
      auto place = [&]() -> Vals {
        auto [running, total] = k.scanRows(count(isOwn), addEach);
        Val rank = next[0] + running + -1;
        store(op.getOrder(), entry, rank, isOwn);
        store(op.getRanks(), rank, entry, isOwn);
        return {next[0] + total};
      };
      return k.when(isAny, place, next);
    });
  }

private:
  Val count(Val flag) { return k.select(flag, k.index(1), k.index(0)); }

  Vals
  forEachKey(const Vals &initial,
             function_ref<Vals(Val entry, Val isLess, Val isOwn, const Vals &)>
                 visit) {
    Val share = k.size(ceilDiv(space.col.extent, warps * step) * step);
    Dimension one("one", k.problem.exprs().constant(1));
    Val zero = k.index(0);
    auto body = [&](Val start, const Vals &carried) {
      Val entry = k.iota(layout, kRows) * share + start + k.iota(layout, kCols);
      Val exists = entry < k.size(space.col.extent);
      ElementwiseEmitter emitter(k, layout, {one, zero, 1}, {one, zero, 1});
      emitter.bind(space.col.variable, entry);
      emitter.restrictTo(exists);
      Val key = emitter.evaluate(op.getKeys(), space.col.variable);
      Val own = k.convert(value, key.element());
      Val isLess = exists & (key < own);
      return visit(entry, isLess, exists & equal(key, own), carried);
    };
    return k.loop(zero, share, k.index(step), initial, body);
  }

  /// From each warp's counts: the first rank of each warp, and the block's end.
  std::pair<Val, Val> placeWarps(Val less, Val own) {
    Type i32 = k.getI32Type();
    Value table = k.scratch(space.batch.extent * (2 * warps), i32);
    Val row = k.iota(layout, kRows);
    Val cells = value * (2 * warps);
    for (auto [number, counted] : llvm::enumerate(std::array{less, own}))
      write(table, counted, cells + row * 2 + static_cast<int64_t>(number), {});
    k.barrier();
    Val warp = k.broadcast(k.iota(layout, kCols), layout);
    Val exists = warp < k.index(warps);
    auto read = [&](int64_t number) {
      Val offsets = cells + warp * 2 + number;
      Value loaded = tile::LoadOp::create(
          k, withElement(offsets.value.getType(), i32), table, offsets.value,
          exists.value, kCols, /*width=*/1, /*ragged=*/false, /*repeat=*/false,
          /*coherent=*/true);
      return k.convert(k.wrap(loaded), k.getIndexType());
    };
    Vals all = {read(0), read(1)};
    Vals sums = k.reduceRows(
        {all[0] + k.select(warp < row, all[1], k.index(0)), all[0] + all[1]},
        addEach);
    return {sums[0], sums[1]};
  }

  void write(Value buffer, Val number, Val offset, Val mask) {
    Vals operands = {k.convert(number, k.getI32Type()), offset};
    if (mask)
      operands.push_back(mask);
    k.unify(operands);
    tile::StoreOp::create(k, operands[0].value, buffer, operands[1].value,
                          mask ? operands[2].value : Value());
  }

  /// Writes to `result`, if the kernel yields it.
  void store(Value result, Val number, Val offset, Val mask) {
    for (auto [yielded, tensor] :
         llvm::zip_equal(k.problem.results(), k.problem.op.getResults()))
      if (yielded == result)
        write(k.buffer(tensor), number, offset, mask);
  }

  KernelBuilder &k;
  CountSortOp op;
  const KernelSpace &space;
  int64_t warps, step;
  tile::LayoutAttr layout;
  Val value;
};

} // namespace

static void emitCountSort(KernelBuilder &k) {
  Operation *root = k.problem.root();
  if (llvm::all_of(k.problem.op.getBody()->back().getOperands(),
                   [&](Value each) { return each.getDefiningOp() == root; }))
    return CountSort(k).emit();
  k.refuse(root) << "must give all results of its kernel";
}

static ScheduleAttr chooseCountSort(Problem &problem) {
  constexpr int64_t kPerThread = 4, kMostWarps = 16;
  int64_t keys = estimate(problem.space->col.extent, /*typical=*/1 << 16);
  int64_t step = keys <= kWarpSize ? kWarpSize : kPerThread * kWarpSize;
  int64_t warps = std::min(
      roundUpToPowerOfTwo(llvm::divideCeilSigned(keys, step)), kMostWarps);
  return ScheduleAttr::get(problem.op.getContext(), {warps, step}, warps,
                           /*stages=*/1);
}

static std::string checkCountSort(Problem &problem, ScheduleAttr schedule) {
  ArrayRef<int64_t> tile = schedule.getTile();
  if (tile.front() != schedule.getWarps().front() || tile.back() < kWarpSize ||
      !llvm::isPowerOf2_64(tile.back()))
    return "its tile must have a row for each warp, whose width is a power of "
           "two from 32";
  return checkBlockedSchedule(problem, schedule);
}

namespace raddle {
extern const Algorithm kCountSort = {"counting sort", withoutTma,
                                     chooseCountSort, checkCountSort,
                                     emitCountSort};
} // namespace raddle
