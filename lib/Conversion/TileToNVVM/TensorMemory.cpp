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

/// `count` is that of the scales, or 0.
static StringRef kindOf(Type element, int64_t count) {
  if (count != 0)
    return std::array{"mxf8f6f4.block_scale.block32",
                      "mxf4.block_scale.block32",
                      "mxf4nvf4.block_scale.block16"}[count / 2];
  return element.isF32() ? "tf32" : element.isFloat(16) ? "f16" : "f8f6f4";
}

/// The number of an operand's type, within its kind.
static int64_t codeOf(Type element) {
  return element.isF32()
             ? 2
             : isa<BFloat16Type, Float8E5M2Type, IntegerType>(element);
}

void raddle::tile::lower(Lowering &l, TmemMmaOp op) {
  int64_t axis = op.getAxisAttr().getInt();
  SharedMatrix b(l, op.getCommon(), axis);
  std::optional<SharedMatrix> a;
  if (isa<SharedType>(op.getOwn().getType()))
    a.emplace(l, op.getOwn(), 1 - axis);
  auto count = static_cast<int64_t>(op.getCount().value_or(0));
  constexpr int64_t kF32Sums = 1 << 4, kExponents = 1 << 23;
  int64_t form = codeOf(a.value_or(b).element()) << 7 |
                 codeOf(b.element()) << 10 | (a && a->isTransposed()) << 15 |
                 b.isTransposed() << 16 | op.getWidth() / 8 << 17 |
                 kLanes * (op.getPair() ? 2 : 1) / 16 << 24 |
                 (count == 0   ? kF32Sums
                  : count == 4 ? 0
                               : kExponents);
  std::string text = llvm::formatv(
      "{0}.kind::{1} [$0], {2}, $2, $3, {3}$4;",
      instruction("mma", op.getPair()), kindOf(b.element(), count),
      a ? "$1" : "[$1]", count ? "[$5], [$6], " : "");
  int64_t depth = mmaK(b.element());
  auto past = [&](Value address, int64_t columns) {
    return l.with<LLVM::AddOp>(l.wordOf(address), columns);
  };
  l.elect([&] {
    for (int64_t step : llvm::seq(op.getDepthBytes() / 32)) {
      // A column has four scales, of which the descriptor picks the first.
      int64_t byte = step * count % 4, columns = step * count - byte;
      Values operands = {
          l.wordOf(op.getAddress()),
          a ? a->describe(0, step * depth) : past(op.getOwn(), step * 8),
          b.describe(0, step * depth), l.i32(form | byte << 4 | byte << 29),
          step == 0 ? l.valueOf(op.getAdds()) : l.integer(l.getI1Type(), -1)};
      if (count != 0)
        operands.append(
            {past(op.getScales()[axis], columns),
             past(op.getScales()[1 - axis],
                  columns * llvm::divideCeilSigned(op.getWidth(), kLanes))});
      l.execute(text,
                Twine(a ? "r,l" : "r,r") + ",l,r,b" + (count ? ",r,r" : ""),
                operands);
    }
  });
}

void raddle::tile::lower(Lowering &l, TmemCopyOp op) {
  // Without a swizzle, each eight rows of 16 bytes follow the last.
  constexpr int64_t kDescriptor = int64_t{1} << 46 | int64_t{8} << 32;
  int64_t constant = l.registersOf(op.getOffset()).front().offset;
  Value start = l.bits(l.sharedWord(op.getOffset(), -constant), 4, 1 << 14);
  l.elect([&] {
    l.execute(instruction("cp", op.getPair()) + ".32x128b.warpx4 [$0], $1;",
              "r,l",
              {l.wordOf(op.getAddress()),
               l.with<LLVM::AddOp>(l.resize(start, l.getI64Type(), false),
                                   kDescriptor | constant / 16)});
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
