// Blackwell's `tcgen05` instructions. They are inline PTX, because NVVM's
// verifier refuses its own ops for `sm_100f`.

#include "SharedMatrix.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::tile;

/// The most registers that one load or store moves.
static constexpr size_t kMostRegisters = 128;

static std::string instruction(StringRef name, bool pair) {
  return ("tcgen05." + name + ".cta_group::" + (pair ? "2" : "1")).str();
}

static void fence(Lowering &l, bool after) {
  l.execute(Twine("tcgen05.fence::") + (after ? "after" : "before") +
                "_thread_sync;",
            "", {});
}

static void inFirstWarp(Lowering &l, function_ref<void()> build) {
  l.when(l.compare(LLVM::ICmpPredicate::ult, l.threadId(), kWarpSize), build);
}

/// The address of this warp's lanes.
static Value ofOwnLanes(Lowering &l, Value address) {
  Value lane = l.with<LLVM::AndOp>(l.threadId(), -kWarpSize);
  return l.add(l.with<LLVM::ShlOp>(lane, 16), l.wordOf(address));
}

void raddle::tile::lower(Lowering &l, TmemAllocOp op) {
  inFirstWarp(l, [&] {
    l.execute(instruction("alloc", op.getPair()) +
                  ".sync.aligned.shared::cta.b32 [$0], " +
                  Twine(op.getColumns()) + ";",
              "r", l.sharedWord(op.getSlot()));
    // Until then, no other block of the SM could start.
    l.execute(instruction("relinquish_alloc_permit", op.getPair()) +
                  ".sync.aligned;",
              "", {});
  });
}

void raddle::tile::lower(Lowering &l, TmemFreeOp op) {
  fence(l, /*after=*/false);
  if (op.getPair()) {
    NVVM::ClusterArriveOp::create(l, /*aligned=*/nullptr);
    NVVM::ClusterWaitOp::create(l, /*aligned=*/nullptr);
  } else {
    l.barrier();
  }
  inFirstWarp(l, [&] {
    fence(l, /*after=*/true);
    l.execute(instruction("dealloc", op.getPair()) + ".sync.aligned.b32 $0, " +
                  Twine(op.getColumns()) + ";",
              "r", l.wordOf(op.getAddress()));
  });
}

/// Calls `move` for runs of `count` registers whose lengths are powers of two.
static void forEachRun(size_t count, function_ref<void(size_t, size_t)> move) {
  for (size_t first = 0, run = 0; first < count; first += run) {
    run = std::min(llvm::bit_floor(count - first), kMostRegisters);
    move(first, run);
  }
}

void raddle::tile::lower(Lowering &l, TmemLoadOp op) {
  size_t count = Distribution(op.getType()).registers().size();
  // In one piece with its wait, so that no use comes between the two.
  std::string text, constraints;
  forEachRun(count, [&](size_t first, size_t run) {
    text += llvm::formatv("tcgen05.ld.sync.aligned.32x32b.x{0}.b32 {1}, "
                          "[${2}+{3}];\n\t",
                          run, operandList(first, run), count, first);
  });
  for (size_t i = 0; i < count; ++i)
    constraints += "=f,";
  l.define(op, l.assembly(text + "tcgen05.wait::ld.sync.aligned;",
                          constraints + "r",
                          SmallVector<Type>(count, l.getF32Type()),
                          ofOwnLanes(l, op.getAddress()),
                          /*hasSideEffects=*/true));
}

void raddle::tile::lower(Lowering &l, TmemStoreOp op) {
  Type type = op.getValue().getType();
  Values words = l.pack(l.registersOf(op.getValue()), l.scalarType(type));
  Value address = ofOwnLanes(l, op.getAddress());
  // Fragments come in two halves of 16 lanes. Two registers take four columns.
  bool areFragments = layoutOf(type).getThreads().size() > 1;
  size_t halves = areFragments ? 2 : 1, count = words.size() / halves;
  for (size_t half : llvm::seq(halves))
    forEachRun(count, [&](size_t first, size_t run) {
      Values operands = {address};
      llvm::append_range(operands,
                         ArrayRef(words).slice(half * count + first, run));
      l.execute(llvm::formatv("tcgen05.st.sync.aligned.{0}.x{1}.b32 [$0+{2}], "
                              "{3};",
                              areFragments ? "16x128b" : "32x32b", run / halves,
                              (half * 16 << 16) + first * halves,
                              operandList(1, run)),
                llvm::join(SmallVector<StringRef>(run + 1, "r"), ","),
                operands);
    });
  l.execute("tcgen05.wait::st.sync.aligned;", "", {});
}

static StringRef kindOf(Type element) {
  return element.isF32() ? "tf32" : element.isFloat(16) ? "f16" : "f8f6f4";
}

/// The number of an operand's type, within its kind.
static int64_t codeOf(Type element) {
  return element.isF32() ? 2 : isa<BFloat16Type, Float8E5M2Type>(element);
}

void raddle::tile::lower(Lowering &l, TmemMmaOp op) {
  int64_t axis = op.getAxisAttr().getInt();
  SharedMatrix b(l, op.getCommon(), axis);
  std::optional<SharedMatrix> a;
  if (isa<SharedType>(op.getOwn().getType()))
    a.emplace(l, op.getOwn(), 1 - axis);
  constexpr int64_t kF32Sums = 1 << 4;
  int64_t form = kF32Sums | codeOf(a.value_or(b).element()) << 7 |
                 codeOf(b.element()) << 10 | (a && a->isTransposed()) << 15 |
                 b.isTransposed() << 16 | op.getWidth() / 8 << 17 |
                 kLanes * (op.getPair() ? 2 : 1) / 16 << 24;
  int64_t bytes = bytesOf(b.element());
  l.elect([&] {
    for (int64_t k = 0; k * bytes < op.getDepthBytes(); k += mmaK(b.element()))
      l.execute(
          llvm::formatv("{0}.kind::{1} [$0], {2}, $2, $3, $4;",
                        instruction("mma", op.getPair()), kindOf(b.element()),
                        a ? "$1" : "[$1]"),
          a ? "r,l,l,r,b" : "r,r,l,r,b",
          {l.wordOf(op.getAddress()),
           a ? a->describe(0, k)
             : l.with<LLVM::AddOp>(l.wordOf(op.getOwn()), k * bytes / 4),
           b.describe(0, k), l.i32(form),
           k == 0 ? l.valueOf(op.getAdds()) : l.integer(l.getI1Type(), -1)});
  });
}

void raddle::tile::lower(Lowering &l, TmemCommitOp op) {
  l.elect([&] {
    std::string text = instruction("commit", op.getPair()) +
                       ".mbarrier::arrive::one.shared::cluster";
    Value barrier = l.sharedWord(op.getBarrier());
    if (op.getPair())
      l.execute(text + ".multicast::cluster.b64 [$0], $1;", "r,h",
                {barrier, l.integer(l.getI16Type(), 0b11)});
    else
      l.execute(text + ".b64 [$0];", "r", barrier);
  });
}

void raddle::tile::lower(Lowering &l, TmemFenceOp op) {
  fence(l, op.getAfter());
}
