#include "Operands.h"

using namespace mlir;
using namespace raddle;

/// `index` with its last `dropped` entries replaced by `last`.
static Exprs endingIn(Exprs index, size_t dropped, ArrayRef<Expr> last) {
  index.pop_back_n(dropped);
  llvm::append_range(index, last);
  return index;
}

Operands::Operands(Problem &problem) {
  SizeAnalysis &sizes = problem.sizes;
  const KernelSpace &space = *problem.space;
  Operation *root = problem.root();
  Exprs result = space.find(root->getResult(0))->index;
  Value lhs = streamedOperands(root).front();
  Expr col = space.col.variable;

  if (auto addmm = dyn_cast<AddmmBsrOp>(root)) {
    Exprs values = sizes.sizesOf(lhs);
    entry = {"entry", values[0]};
    blockCol = {"block_col",
                floorDiv(sizes.sizeOf(addmm.getDense(), 0), values[2])};
    depth = {"depth", values[2]};
    all = {{lhs,
            {entry.variable, space.row.variable, depth.variable},
            space.row,
            depth,
            kCols},
           {addmm.getDense(),
            {blockCol.variable * depth.extent + depth.variable, col},
            depth,
            space.col}};
    return;
  }

  depth = {"depth", sizes.sizesOf(lhs).back()};
  all = {{lhs, endingIn(result, 1, depth.variable), space.row, depth, kCols}};
  if (auto sdpa = dyn_cast<SdpaOp>(root)) {
    keys = {"key", sizes.sizesOf(sdpa.getKey()).end()[-2]};
    auto cacheIndex = [&](Value cache, Expr last) {
      Exprs index = endingIn(result, 2, {keys.variable, last});
      Expr group = floorDiv(sizes.sizesOf(lhs).end()[-3],
                            sizes.sizesOf(cache).end()[-3]);
      // All rows of a tile share their key and value head.
      Expr head = index.end()[-3].substitute([&](const Atom &symbol) {
        return symbol.self == space.row.variable ? problem.exprs().constant(0)
                                                 : Expr();
      });
      index.end()[-3] = floorDiv(head, group);
      return broadcastIndex(cache, index);
    };
    all.push_back({sdpa.getKey(), cacheIndex(sdpa.getKey(), depth.variable),
                   depth, keys});
    all.push_back(
        {sdpa.getValue(), cacheIndex(sdpa.getValue(), col), keys, space.col});
    return;
  }

  for (Operation *product : space.roots()) {
    Exprs index = {depth.variable, col};
    if (isa<Fp8RowwiseMmOp>(product))
      std::swap(index[0], index[1]);
    if (isa<BmmOp>(product))
      index = endingIn(result, 2, index);
    all.push_back({product->getOperand(1), index, depth, space.col});
  }
}

Transfer::Transfer(Problem &problem, const Operand &operand)
    : axis(operand.depthAxis) {
  SmallVector<Access> loads =
      problem.largest(problem.loadsOf(operand.tensor, operand.index));
  if (loads.empty())
    return;
  Access main = loads.front();
  if (!walksMemory(main.offset, operand.along(axis).variable) &&
      walksMemory(main.offset, operand.along(1 - axis).variable))
    axis = 1 - axis;
  const Dimension &along = operand.along(axis);
  std::optional<Copy> copy =
      findCopy(problem.sizes, problem.op, operand.tensor, operand.index);
  if (copy && problem.sizes.elementsOf(main.tensor) != 0) {
    width = problem.widthOf(main, along.variable, kVectorBytes,
                            Problem::Assume::AlignmentAndSizes, along.extent);
    auto isRagged = [&](const Bound &bound) {
      return !problem.runsOf(along.variable, width)
                  .isUniform(bound.index, bound.limit);
    };
    while (width > 1 && llvm::any_of(copy->bounds, isRagged))
      width /= 2;
    isAsync = width * elementBytes(operand.tensor) >= 4;
  }
  if (!isAsync)
    width = problem.runFor(loads, along.variable);
}

OperandLoader::OperandLoader(KernelBuilder &k, Operand operand, Point shape)
    : k(k), operand(std::move(operand)), transfer(k.problem, this->operand) {
  Type element = this->operand.element();
  // A TF32 fragment that lies across the lines reads 32 bytes of four of them.
  int64_t chunk =
      element.isF32() && transfer.axis != this->operand.depthAxis ? 32 : 16;
  sharedType = tile::SharedType::get(k.getContext(), shape[kRows], shape[kCols],
                                     element, transfer.axis, chunk);
  layout = tile::blockedLayout(k.getContext(), shape, transfer.axis,
                               transfer.width, k.threads);
}

void OperandLoader::fetch(Val shared, Val row, Val col,
                          const StepSource &source) const {
  Point shape = sharedType.getShape();
  Frame frame(k, layout, {operand.rows, row, shape[kRows]},
              {operand.cols, col, shape[kCols]});
  frame.restrictTo(source.active);
  for (auto [variable, value] : source.variables)
    frame.bind(variable, value);
  int64_t width = std::min(transfer.width, layout.getRun(transfer.axis));
  bool isAsync = transfer.isAsync && width * elementBytes(operand.tensor) >= 4;
  if (int64_t axis = source.endAxis; source.end) {
    frame.restrictTo(k.iota(layout, axis) <
                     source.end - (axis == kRows ? row : col));
    // An asynchronous copy cannot stop within its run.
    isAsync &= axis != transfer.axis || axis != operand.depthAxis;
  }
  frame.fetch(operand.tensor, operand.index, shared, isAsync ? width : 0);
}
