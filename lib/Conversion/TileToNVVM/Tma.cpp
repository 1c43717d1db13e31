// Copies of whole tiles by the tensor memory accelerator, a panel at a time.

#include "Lowering.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::tile;

void raddle::tile::prefetchTensorMaps(Lowering &l, ValueRange maps) {
  if (maps.empty())
    return;
  // The first warp is busy with the barriers.
  l.when(l.compare(LLVM::ICmpPredicate::eq, l.threadId(), kWarpSize), [&] {
    for (Value map : maps)
      l.execute("prefetch.tensormap [$0];", "l", map);
  });
}

namespace {

/// The operands of the copies of one tile: `$0` is a panel's address, and
/// `tensor()` names the rest.
template <typename Op>
struct Panels {
  Panels(Lowering &l, Op op) : l(l), op(op), type(op.getShared().getType()) {
    for (Value coordinate : op.getCoordinates())
      corner.push_back(l.resize(l.valueOf(coordinate), l.getI32Type(), true));
  }

  int64_t lines() const { return type.getShape()[1 - type.getAxis()]; }
  std::string instruction(StringRef kind = "") const {
    return llvm::formatv("cp.async.bulk{0}.tensor.{1}d", kind, corner.size());
  }
  std::string tensor() const {
    return "[$1, " + operandList(2, corner.size()) + "]";
  }

  /// Copies each panel from the contiguous row `firstRow` on, which is an i32
  /// or null for 0.
  void copy(const Twine &text, Value firstRow = {}, Value barrier = {}) {
    int64_t width = type.getPanelBytes();
    for (int64_t panel : llvm::seq(type.getBytes() / (lines() * width))) {
      Values operands = {
          l.add(l.sharedWord(op.getShared(), panel * lines() * width),
                l.scale(firstRow, width)),
          l.valueOf(op.getMap()),
          l.with<LLVM::AddOp>(corner[0],
                              panel * width / bytesOf(type.getElement())),
          l.add(corner[1], firstRow)};
      llvm::append_range(operands, llvm::drop_begin(corner, 2));
      if (barrier)
        operands.push_back(barrier);
      SmallVector<StringRef> constraints(operands.size(), "r");
      constraints[1] = "l";
      l.execute(text, llvm::join(constraints, ","), operands);
    }
  }

  Lowering &l;
  Op op;
  SharedType type;
  Values corner;
};

} // namespace

void raddle::tile::lower(Lowering &l, TmaLoadOp op) {
  Panels<TmaLoadOp> panels(l, op);
  auto blocks = static_cast<int64_t>(op.getBlocks());
  Value firstRow;
  std::string modifier, mask;
  if (blocks > 1) {
    Value rank = l.pure<NVVM::ClusterId>(l.getI32Type());
    firstRow = l.scale(rank, panels.lines() / blocks);
    modifier = ".multicast::cluster";
    mask = ", " + std::to_string((1 << blocks) - 1);
  }
  Value barrier = l.sharedWord(op.getBarrier());
  if (op.getPair()) {
    // This bit of an address tells the blocks of a pair apart.
    barrier = l.with<LLVM::AndOp>(barrier, ~(int64_t{1} << 24));
    modifier = ".cta_group::2";
  }
  // On sm_120, ptxas would call a routine for each copy that names a cluster.
  // Hopper's version of PTX has no other form.
  bool isLocal = modifier.empty() && l.chip.mma != Mma::Warpgroup;
  l.elect([&] {
    panels.copy(panels.instruction() +
                    ".shared::" + (isLocal ? "cta" : "cluster") +
                    ".global.mbarrier::complete_tx::bytes" + modifier +
                    " [$0], " + panels.tensor() + ", [$" +
                    Twine(panels.corner.size() + 2) + "]" + mask + ";",
                firstRow, barrier);
  });
}

void raddle::tile::lower(Lowering &l, TmaPrefetchOp op) {
  l.when(l.compare(LLVM::ICmpPredicate::eq, l.threadId(), kWarpSize), [&] {
    Panels<TmaPrefetchOp> panels(l, op);
    panels.copy(panels.instruction(".prefetch") + ".L2.global " +
                panels.tensor() + ";");
  });
}

void raddle::tile::lower(Lowering &l, TmaStoreOp op) {
  l.when(l.isFirstThread(), [&] {
    Panels<TmaStoreOp> panels(l, op);
    panels.copy(panels.instruction() + ".global.shared::cta.bulk_group " +
                panels.tensor() + ", [$0];");
    NVVM::CpAsyncBulkCommitGroupOp::create(l);
  });
}

void raddle::tile::lower(Lowering &l, TmaStoreWaitOp) {
  NVVM::CpAsyncBulkWaitGroupOp::create(l, 0, l.getUnitAttr());
}
