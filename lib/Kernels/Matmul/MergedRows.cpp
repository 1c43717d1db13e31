// The block-sparse GEMM for small blocks, of which several block rows share
// each tile of the dense operand. The producer merges the rows' lists of
// columns, with one lane for each row. A step is one block column, and a word
// tells the consumers which rows have a block in it.

#include "BlockSparse.h"

#include "Common/TmaEpilogue.h"
#include "Common/WorkQueue.h"
#include "raddle/Target/Peaks.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace raddle;

/// Each consumer takes half of a tile's block rows.
static constexpr int64_t kConsumers = 2;
static constexpr Point kLargestTile = {128, 256};

namespace {

/// The sizes of a kernel whose sparse operand is static.
struct Sparse {
  static std::optional<Sparse> of(Problem &problem) {
    StreamedOperands operands = operandsOf(problem);
    std::array sizes = {problem.space->row.extent, operands.dimK.extent,
                        problem.space->batch.extent,
                        operands.lookedUp[kBlockCol].extent,
                        operands.lookedUp[kEntry].extent};
    auto size = [&](size_t n) { return sizes[n].asConstant().value_or(0); };
    Sparse sparse = {size(0), size(1), size(2), size(3), size(4)};
    bool suits = llvm::is_contained({16, 32}, sparse.height) &&
                 llvm::is_contained({16, 32, 64}, sparse.width) &&
                 std::min({sparse.rows, sparse.cols, sparse.stored}) > 0 &&
                 sparse.rows <= Guard::kSmall &&
                 operands.all.front().element().isFloat(16) &&
                 problem.chip.mma == Mma::Warpgroup && allowsTma(problem);
    return suits ? std::optional(sparse) : std::nullopt;
  }

  int64_t stageBytes(Point tile) const {
    return tile[kCols] * width * 2 +
           tile[kRows] / height *
               roundUp(height * width * 2, tile::kSwizzleAlignment);
  }

  /// Of a block, and then how many block rows, block columns and blocks.
  int64_t height, width, rows, cols, stored;
};

class MergedRows {
public:
  explicit MergedRows(KernelBuilder &k);
  void emit();

private:
  /// The first block row of this cluster's tile, and the tile's first column.
  std::pair<Val, Val> locate(Val item) {
    return {item % k.index(groups) * (rows * cluster),
            item / k.index(groups) * tile[kCols]};
  }
  Val blockIn(Val stage, Val row) {
    return stage + row * blocks.room() + dense.room();
  }
  Val load(Val item, Val position);
  void loadStep(Val position, Val word, Val blockCol, Val col, Val entries);
  Val multiply(Val group, Val item, Val position);

  KernelBuilder &k;
  Sparse sparse;
  StreamedOperands operands;
  Point tile;
  /// The block rows of a block, and the tiles of clusters along M.
  int64_t rows, cluster, groups;
  WorkQueue queue;
  Pipe pipe;
  TmaTile blocks, dense;
  TmaEpilogue epilogue;
  tile::LayoutAttr lanes;
};

} // namespace

MergedRows::MergedRows(KernelBuilder &k)
    : k(k), sparse(*Sparse::of(k.problem)), operands(operandsOf(k.problem)),
      tile{k.schedule.getTile()[kRows], k.schedule.getTile()[kCols]},
      rows(tile[kRows] / sparse.height), cluster(k.schedule.getCluster()),
      groups(llvm::divideCeilSigned(sparse.rows, rows * cluster)),
      queue(k, ceilDiv(k.problem.space->col.extent, tile[kCols]) * groups,
            WorkQueue::Items::Even, Pipe::Warps::ofConsumers(kConsumers),
            cluster),
      pipe(k, k.schedule.getStages(), sparse.stageBytes(tile),
           Pipe::Warps::ofConsumers(kConsumers), cluster, /*hasWords=*/true),
      blocks(k, *TmaView::of(k.problem, operands.all[0]),
             {sparse.height, sparse.width}),
      dense(k, *TmaView::of(k.problem, operands.all[1]),
            {sparse.width, tile[kCols]}, {.blocks = cluster}),
      epilogue(k, {sparse.height, tile::kWgmmaRows}, kCols,
               tile[kCols] / tile::kWgmmaRows, kConsumers),
      lanes(tile::blockedLayout(k.getContext(), {kWarpSize, 1}, kRows, 1,
                                kWarpSize)) {}

static Val acrossLanes(Val values, bool takesMinimum) {
  TileBuilder &b = *values.b;
  Val words = b.convert(values, b.getI32Type());
  return b.convert(
      b.wrap(tile::WarpReduceOp::create(b, words.value, takesMinimum)),
      b.getIndexType());
}

/// `word` has a bit for each of this block's rows, and `entries` the entry of
/// each row of the cluster.
void MergedRows::loadStep(Val position, Val word, Val blockCol, Val col,
                          Val entries) {
  Val present = word & k.index((1 << rows) - 1);
  Val count = k.convert(
      k.map<math::CtPopOp>(k.convert(present, k.getI32Type())), word.element());
  Val barrier =
      pipe.acquireWith(position, word, count * blocks.bytes() + dense.bytes());
  Val stage = pipe.stage(position), zero = k.index(0);
  dense.load(stage, zero, col, barrier,
             {blockCol < k.index(sparse.cols),
              {{operands.lookedUp[kBlockCol].variable, blockCol}}});
  k.repeat(count, {present}, [&](Val, const Vals &left) -> Vals {
    Val row = k.convert(
        k.map<math::CountTrailingZerosOp>(k.convert(left[0], k.getI32Type())),
        word.element());
    Val isOwn = equal(k.iota(lanes, kRows), queue.rank * rows + row);
    Val entry = acrossLanes(k.select(isOwn, entries, zero), false);
    blocks.load(blockIn(stage, row), zero, zero, barrier,
                {{}, {{operands.lookedUp[kEntry].variable, entry}}});
    return {left[0] & (left[0] + -1)};
  });
}

/// Each step takes the least of the rows' next columns. So every entry is taken
/// once, even if the columns of a row are not in order.
Val MergedRows::load(Val item, Val position) {
  auto [firstRow, col] = locate(item);
  Val lane = k.iota(lanes, kRows);
  ElementwiseEmitter emitter(k);
  emitter.bind(k.problem.space->batch.variable, firstRow + lane);
  Val hasRow =
      lane < min(k.index(sparse.rows) - firstRow, k.index(rows * cluster));
  auto [begin, count] = findEntries(emitter, operands, hasRow);
  // The start of an empty or invalid row may be any number.
  Val first =
      k.broadcast(k.select(k.index(0) < count, begin, k.index(0)), lanes);
  Val end = first + count;

  // Beyond the real columns comes one for those out of range, and then the end.
  Val invalid = k.index(sparse.cols), done = invalid + 1;
  auto fetch = [&](Val entry) {
    return loadBlockCol(k, operands, entry, entry < end);
  };
  auto columnOf = [&](Val entry, Val fetched) {
    return k.select(checkBlockCol(k, operands, fetched, entry < end),
                    k.convert(fetched, k.getIndexType()),
                    k.select(entry < end, invalid, done));
  };
  auto step = [&](const Vals &carried) -> Vals {
    Val at = carried[0], blockCol = carried[1], entries = carried[2],
        heads = carried[3];
    Val isTaken = equal(heads, blockCol) & (blockCol < done);
    Val bits = k.select(isTaken & (blockCol < invalid),
                        k.map<arith::ShLIOp>(k.index(1), lane), k.index(0));
    Val word =
        k.map<arith::ShRUIOp>(acrossLanes(bits, false), queue.rank * rows) &
        k.index((1 << rows) - 1);
    Val moved = k.select(isTaken, entries + 1, entries);
    heads = k.select(isTaken, columnOf(entries + 1, carried[4]), heads);
    // This load is for the next step, which hides its latency.
    Val fetched = fetch(moved + 1);
    Val next = acrossLanes(heads, true);
    Val goesOn = next < done;
    loadStep(at, k.select(goesOn, word + (1 << rows), word), blockCol, col,
             entries);
    return {goesOn, pipe.after(at), next, moved, heads, fetched};
  };
  Val heads = columnOf(first, fetch(first));
  return k.repeatWhile(
      {position, acrossLanes(heads, true), first, heads, fetch(first + 1)},
      step)[0];
}

Val MergedRows::multiply(Val group, Val item, Val position) {
  int64_t ownRows = rows / kConsumers;
  Val firstOwn = group * ownRows, zero = k.index(0);
  auto layoutOf = [&](int64_t cols) {
    return tile::wgmmaLayout(k.getContext(), {sparse.height, cols}, kCols);
  };
  auto step = [&](const Vals &carried) {
    Val word = pipe.awaitWord(carried[0]), stage = pipe.stage(carried[0]);
    Val present = k.map<arith::ShRUIOp>(word, firstOwn);
    Vals next = {k.index(1 << rows) <= word, pipe.after(carried[0])};
    for (int64_t row : llvm::seq(ownRows)) {
      Val sums = carried[1 + row];
      // ptxas keeps no wgmma in flight across a branch. The other consumer uses
      // the tensor cores meanwhile.
      auto add = [&] {
        Val block = blocks.at(blockIn(stage, firstOwn + row));
        return k.awaitWgmmas(
            0, {k.startWgmma(block, dense.at(stage), sums.layout(), sums)});
      };
      next.append(k.when(zero < (present & k.index(1 << row)), add, {sums}));
    }
    pipe.release(carried[0]);
    return next;
  };
  Vals state = {position};
  state.append(ownRows, k.broadcast(k.f32(0), layoutOf(tile[kCols])));
  state = k.repeatWhile(state, step);

  auto [firstRow, col] = locate(item);
  for (int64_t row : llvm::seq(ownRows)) {
    Val blockRow = firstRow + queue.rank * rows + firstOwn + row;
    k.bind(k.problem.space->batch.variable, blockRow);
    k.when(blockRow < k.index(sparse.rows), [&] {
      SmallVector<Vals> slabs;
      for (int64_t left = 0; left < tile[kCols]; left += tile::kWgmmaRows)
        slabs.push_back(
            {k.slice(state[1 + row], {0, left}, layoutOf(tile::kWgmmaRows))});
      epilogue.store(group, {zero, col}, {sparse.height, tile[kCols]}, slabs,
                     kBlockSparse.finish);
      return Vals();
    });
  }
  return state[0];
}

void MergedRows::emit() {
  constexpr int64_t kSpareRegisters = 64, kMergingRegisters = 40;
  queue.open();
  auto produce = [&] {
    pipe.drain(queue.produce({pipe.start()}, [&](Val item, const Vals &at) {
      return Vals{load(item, at[0])};
    })[0]);
  };
  auto consume = [&](Val group) {
    queue.consume({pipe.start()}, [&](Val item, const Vals &at) {
      return Vals{multiply(group, item, at[0])};
    });
    epilogue.drain();
  };
  int64_t accumulators =
      tile[kRows] * tile[kCols] / (kConsumers * tile::kWarpgroup * kWarpSize);
  k.specialize({kConsumers, accumulators + kSpareRegisters, sparse.height,
                kMergingRegisters},
               produce, consume);
}

/// Whether the largest tile beats a tile for each block row, whose loads from
/// L2 limit it. The blocks are taken to lie at random.
static bool pays(const Sparse &sparse, const Chip &chip, int64_t denseCols) {
  constexpr int64_t kCluster = 2;
  constexpr double kProducerClocks = 200, kEpilogueClocks = 3000;
  double strips = llvm::divideCeilSigned(denseCols, kLargestTile[kCols]);
  double denseBytes = 2.0 * kLargestTile[kCols] * sparse.width;
  double blockBytes = 2.0 * sparse.height * sparse.width;
  double apart = strips * sparse.stored * (denseBytes + blockBytes) /
                 (chip.l2BytesPerClock * chip.multiprocessors);

  double rows = 1.0 * kLargestTile[kRows] / sparse.height;
  double density =
      std::min(1.0 * sparse.stored / sparse.rows / sparse.cols, 1.0);
  double visited = 1 - std::pow(1 - density, rows * kCluster);
  // Each wgmma reads its block again.
  double readBytes = denseBytes + blockBytes * (1 + 1.0 * kLargestTile[kCols] /
                                                        tile::kWgmmaRows);
  double step = (denseBytes + rows * density / visited * readBytes) /
                kSharedBytesPerClock;
  double waves =
      std::ceil(strips * std::ceil(sparse.rows / rows) / chip.multiprocessors);
  return waves * (visited * sparse.cols * std::max(step, kProducerClocks) +
                  kEpilogueClocks) <
         apart;
}

/// The most dense columns for which this algorithm is slower; null if that is
/// so for all.
static std::optional<int64_t> mostColsWithoutGain(Problem &problem,
                                                  const Sparse &sparse) {
  constexpr int64_t kWidest = 1 << 13;
  if (std::optional<int64_t> cols = problem.space->col.extent.asConstant())
    return pays(sparse, problem.chip, *cols) ? std::optional(0) : std::nullopt;
  int64_t cols = kWidest;
  while (cols >= kLargestTile[kCols] && pays(sparse, problem.chip, cols))
    cols /= 2;
  return cols < std::min(kWidest, problem.space->col.extent.range().upper)
             ? std::optional(cols + cols / 2)
             : std::nullopt;
}

static ScheduleAttr choose(Problem &problem) {
  std::optional<Sparse> sparse =
      problem.variant == Variant::Tuned ? Sparse::of(problem) : std::nullopt;
  if (!sparse || !mostColsWithoutGain(problem, *sparse))
    return {};
  int64_t room = problem.chip.sharedBytesPerBlock - tile::kSwizzleAlignment -
                 kConsumers * TmaEpilogue::kMostBytes;
  return ScheduleAttr::get(
      problem.op.getContext(),
      {kLargestTile[kRows], kLargestTile[kCols], sparse->width},
      {kConsumers, tile::kWarpgroup}, room / sparse->stageBytes(kLargestTile),
      /*tma=*/true, /*cluster=*/2);
}

static bool handles(const Chip &, ScheduleAttr schedule) {
  return schedule.getTma() &&
         llvm::equal(schedule.getWarps(),
                     std::array{kConsumers, tile::kWarpgroup});
}

static std::string check(Problem &problem, ScheduleAttr schedule) {
  if (std::string fault = checkGemmFields(schedule); !fault.empty())
    return fault;
  std::optional<Sparse> sparse = Sparse::of(problem);
  if (!sparse)
    return "merged rows need tma, and a static sparse operand of f16 or bf16 "
           "whose blocks are 16 or 32 high, and 16, 32 or 64 wide";
  ArrayRef<int64_t> tile = schedule.getTile();
  if (!llvm::is_contained({64, 128}, tile[kRows]) ||
      !llvm::is_contained({128, 256}, tile[kCols]) ||
      tile[2] != sparse->width || schedule.getCluster() > 2)
    return "merged rows take a tile of 64 or 128 by 128 or 256 that is as deep "
           "as a block is wide, and a cluster of at most 2";
  return "";
}

static void emit(KernelBuilder &k) {
  Expr cols = k.problem.space->col.extent;
  if (std::optional<int64_t> few =
          mostColsWithoutGain(k.problem, *Sparse::of(k.problem));
      few && cols.range().lower <= *few)
    k.problem.guard.large.emplace_back(cols, *few);
  MergedRows(k).emit();
}

namespace raddle {
extern const Algorithm kMergedRowsGemm = {"block-sparse GEMM with merged rows",
                                          handles, choose, check, emit};
} // namespace raddle
