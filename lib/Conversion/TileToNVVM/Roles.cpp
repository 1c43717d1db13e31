// Producers and consumers, and the barriers between them.

#include "Lowering.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::tile;

static constexpr int64_t kGroupThreads = kWarpgroup * kWarpSize;
/// Named barrier 0 is the block's; each consumer has two more.
static constexpr int64_t kMostConsumers = 7;
static constexpr int64_t kFirstGroupBarrier = 1;
static constexpr int64_t kFirstTurnBarrier =
    kFirstGroupBarrier + kMostConsumers;

int64_t raddle::tile::leastBlocksOf(Operation *kernel) {
  auto blocks =
      kernel->getAttrOfType<IntegerAttr>(TileDialect::kLeastBlocksAttr);
  return blocks ? std::clamp<int64_t>(blocks.getValue().getSExtValue(), 1, 32)
                : 1;
}

static Value laneOf(Lowering &l) { return l.bits(l.threadId(), 0, kWarpSize); }

/// The shuffle also shows ptxas that a warp agrees on the value, so that
/// descriptors and barriers stay in uniform registers.
static Value ofFirstLane(Lowering &l, Value word) {
  return NVVM::ShflOp::create(l, l.getI32Type(), l.i32(-1), word, l.i32(0),
                              l.i32(kWarpSize - 1), NVVM::ShflKind::idx,
                              nullptr);
}

/// Runs `build` in each warp's first lane, and broadcasts its result to the
/// warp.
static Value inFirstLane(Lowering &l, function_ref<Value()> build) {
  Values word = l.branch(
      l.compare(LLVM::ICmpPredicate::eq, laneOf(l), 0),
      [&] { return Values{build()}; }, [&] { return Values{l.i32(0)}; });
  return l.resize(ofFirstLane(l, word.front()), l.indexType, false);
}

void raddle::tile::lower(Lowering &l, SpecializeOp op) {
  auto kernel = op->getParentOfType<gpu::GPUFuncOp>();
  int64_t threads = kernel.getKnownBlockSize()->front();
  int64_t consumers = threads / kGroupThreads - 1;
  if (threads % kGroupThreads != 0 || consumers < 1 ||
      consumers > kMostConsumers) {
    l.refuse(op) << "needs a block of 2 to 8 warpgroups";
    return;
  }

  int64_t resident = leastBlocksOf(kernel);
  auto kept = static_cast<int64_t>(op.getRegisters());
  int64_t taken = consumerRegisters(consumers, resident, kept);
  auto setRegisters = [&](int64_t count, NVVM::SetMaxRegisterAction action) {
    if (taken > equalRegisters(consumers, resident))
      NVVM::SetMaxRegisterOp::create(l, count, action);
  };

  Value warp = ofFirstLane(
      l, l.with<LLVM::LShrOp>(l.threadId(), llvm::Log2_64(kWarpSize)));
  auto consume = [&] {
    setRegisters(taken, NVVM::SetMaxRegisterAction::increase);
    Value group = consumers == 1
                      ? l.i32(0)
                      : l.with<LLVM::LShrOp>(warp, llvm::Log2_64(kWarpgroup));
    l.define(op.getConsumer().getArgument(0),
             l.resize(group, l.indexType, false));
    l.lowerRole(op.getConsumer().front(),
                l.bits(l.threadId(), 0, kGroupThreads),
                l.with<LLVM::AddOp>(group, kFirstGroupBarrier));
    return Values();
  };
  auto produce = [&] {
    setRegisters(kept, NVVM::SetMaxRegisterAction::decrease);
    int64_t producer = consumers * kWarpgroup;
    l.when(l.compare(LLVM::ICmpPredicate::eq, warp, producer),
           [&] { l.lowerRole(op.getProducer().front(), laneOf(l), {}); });
    if (!op.getHelper().empty())
      l.when(l.compare(LLVM::ICmpPredicate::ugt, warp, producer), [&] {
        l.define(op.getHelper().getArgument(0),
                 l.resize(l.with<LLVM::SubOp>(warp, producer + 1), l.indexType,
                          false));
        l.lowerRole(op.getHelper().front(), laneOf(l), {});
      });
    return Values();
  };
  l.branch(l.compare(LLVM::ICmpPredicate::ult, warp, consumers * kWarpgroup),
           consume, produce);
}

/// Ping-pong uses a named barrier between the signalling and the waiting
/// warpgroup.
static void pingPongBarrier(Lowering &l, StringRef how, Value group) {
  Value id = l.with<LLVM::AddOp>(l.wordOf(group), kFirstTurnBarrier);
  l.execute("bar." + how + " $0, " + Twine(2 * kGroupThreads) + ";", "r", id);
}

void raddle::tile::lower(Lowering &l, PingPongWaitOp op) {
  pingPongBarrier(l, "sync", op.getGroup());
}

void raddle::tile::lower(Lowering &l, PingPongSignalOp op) {
  pingPongBarrier(l, "arrive", op.getGroup());
}

void raddle::tile::lower(Lowering &l, NextWorkItemOp op) {
  l.define(op, inFirstLane(l, [&] {
             Value last = l.with<LLVM::SubOp>(l.wordOf(op.getCount()), 1);
             return l.assembly("atom.relaxed.gpu.global.inc.u32 $0, [$1], $2;",
                               "=r,l,r", l.getI32Type(),
                               {l.valueOf(op.getCounter()), last},
                               /*hasSideEffects=*/true)[0];
           }));
}

void raddle::tile::lower(Lowering &l, PostOp op) {
  l.execute("@$0 st.shared.b32 [$1], $2;", "b,r,r",
            {l.isFirstThread(), l.sharedWord(op.getOffset()),
             l.wordOf(op.getNumber())});
}

void raddle::tile::lower(Lowering &l, CollectOp op) {
  l.define(op, inFirstLane(l, [&] {
             return l.assembly("ld.shared.b32 $0, [$1];", "=r,r",
                               l.getI32Type(), l.sharedWord(op.getOffset()),
                               /*hasSideEffects=*/true)[0];
           }));
  // Another lane may be the one that then releases the number.
  NVVM::SyncWarpOp::create(l, l.i32(-1));
}

void raddle::tile::lower(Lowering &l, MBarrierInitOp op) {
  l.when(l.isFirstThread(), [&] {
    for (int64_t number : llvm::seq(op.getCountAttr().getInt())) {
      Value address =
          l.sharedAddress({}, op.getFirstAttr().getInt() + 8 * number);
      NVVM::MBarrierInitOp::create(
          l, address, l.i32(op.getArrivalsAttr().getInt()), Value());
    }
    NVVM::FenceMbarrierInitOp::create(l);
  });
}

void raddle::tile::lower(Lowering &l, MBarrierExpectOp op) {
  l.elect([&] {
    auto [address, barrier] = l.sharedOperand(op.getBarrier(), 0);
    l.execute("mbarrier.arrive.expect_tx.shared::cta.b64 _, " + barrier + ", " +
                  Twine(op.getBytes()) + ";",
              "r", address);
  });
}

void raddle::tile::lower(Lowering &l, MBarrierArriveOp op) {
  auto blocks = static_cast<int64_t>(op.getBlocks());
  Value lane = laneOf(l);
  Value arrives =
      l.both(l.compare(LLVM::ICmpPredicate::ult, lane, blocks),
             op.getCondition() ? l.valueOf(op.getCondition()) : Value());
  auto [address, barrier] = l.sharedOperand(op.getBarrier(), 1);
  if (Value bytes = op.getBytes())
    return l.execute("@$0 mbarrier.arrive.expect_tx.shared::cta.b64 _, " +
                         barrier + ", $2;",
                     "b,r,r", {arrives, address, l.wordOf(bytes)});
  if (blocks > 1)
    address = l.inBlock(address, l.with<LLVM::URemOp>(lane, blocks));
  l.execute(Twine("@$0 mbarrier.arrive.shared::") +
                (blocks > 1 ? "cluster" : "cta") + ".b64 _, " + barrier + ";",
            "b,r", {arrives, address});
}

void raddle::tile::lower(Lowering &l, CopyArriveOp op) {
  auto [address, barrier] = l.sharedOperand(op.getBarrier(), 0);
  l.execute("cp.async.mbarrier.arrive.noinc.shared::cta.b64 " + barrier + ";",
            "r", address);
}

void raddle::tile::lower(Lowering &l, MBarrierWaitOp op) {
  // A loop in LLVM would split the block, and with it the wgmmas in flight.
  auto [address, barrier] = l.sharedOperand(op.getBarrier(), 0);
  l.execute("{ .reg .pred done; again: "
            "mbarrier.try_wait.parity.shared::cta.b64 done, " +
                barrier +
                ", $1; "
                "@!done bra again; }",
            "r,r", {address, l.wordOf(op.getParity())});
}
