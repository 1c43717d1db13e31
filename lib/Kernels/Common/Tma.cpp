#include "Tma.h"
#include "Epilogue.h"

using namespace mlir;
using namespace raddle;

/// Splits an offset into its parts; false if it is not linear in the
/// dimensions.
static bool splitOffset(Expr offset, TmaView &view,
                        std::array<Expr, 2> &strides) {
  ExprContext &exprs = offset.context();
  view.offset = view.outer = strides[kRows] = strides[kCols] =
      exprs.constant(0);
  for (const Term &term : offset.terms()) {
    Expr value = exprs.sum(term);
    Expr *part = value.varies() ? &view.outer : &view.offset;
    for (int64_t axis : {kRows, kCols}) {
      Expr variable = view.dimensions[axis].variable;
      if (!variable.varies() || !value.dependsOn(variable))
        continue;
      Term stride = term;
      const auto *own = llvm::find(stride.factors, variable.asAtom());
      if (own == stride.factors.end())
        return false;
      stride.factors.erase(own);
      value = exprs.sum(stride);
      if (value.varies())
        return false;
      part = &strides[axis];
    }
    *part = *part + value;
  }
  return true;
}

std::optional<TmaView> TmaView::of(Problem &problem, const Access &access,
                                   std::array<Dimension, 2> dimensions,
                                   Problem::Assume assume) {
  TmaView view = {access.tensor, dimensions};
  std::array<Expr, 2> strides;
  Expr elements = problem.sizes.elementsOf(access.tensor);
  if (elements == 0 ||
      tensorType(access.tensor).getElementType().isInteger(1) ||
      !splitOffset(access.offset, view, strides))
    return std::nullopt;
  view.axis = strides[kCols] == 1 ? kCols : kRows;
  view.stride = strides[1 - view.axis];
  if (strides[view.axis] != 1 ||
      (view.stride == 0 && dimensions[1 - view.axis].extent != 1) ||
      llvm::any_of(std::array{view.offset, view.stride, view.outer},
                   [](Expr part) { return part.range().lower < 0; }))
    return std::nullopt;

  Problem trial = problem;
  int64_t granule = kVectorBytes / elementBytes(access.tensor);
  if (trial.widthOf(access, dimensions[view.axis].variable, granule, assume) !=
      granule)
    return std::nullopt;
  // TMA coordinates have 32 bits. With dynamic sizes, the guard must keep the
  // kernel's offsets within 32 bits.
  Expr span = problem.spanOf(access.tensor);
  for (Expr size : {dimensions[kRows].extent, dimensions[kCols].extent,
                    ceilDiv(span, granule)})
    if (size.range().lower > Guard::kSmall)
      return std::nullopt;
  for (Expr size : {elements, span})
    if (!size.asConstant() && size.range().upper > Guard::kSmall &&
        !llvm::is_contained(trial.guard.small, size))
      trial.guard.small.push_back(size);
  problem.guard = trial.guard;
  return view;
}

std::optional<TmaView> TmaView::of(Problem &problem,
                                   const StreamedOperand &operand) {
  std::optional<Copy> copy =
      findCopy(problem.sizes, problem.op, operand.tensor, operand.index);
  if (!copy || !copy->bounds.empty() || !copy->gathers.empty())
    return std::nullopt;
  std::optional<TmaView> view =
      of(problem, copy->access, {operand.rows, operand.cols},
         Problem::Assume::AlignmentAndSizes);
  // wgmma transposes only 16-bit elements. Beside packed weights, a step is cut
  // into panels along K.
  if (view && view->axis != operand.axisOfK &&
      (!operand.element().isFloat(16) || !problem.quantized.empty()))
    return std::nullopt;
  return view;
}

std::optional<TmaView> TmaView::of(Problem &problem,
                                   const QuantizedWeights &weights) {
  std::optional<TmaView> view = of(problem, weights.words, weights.wordDims,
                                   Problem::Assume::AlignmentAndSizes);
  return view && view->axis == weights.contiguousAxis ? view : std::nullopt;
}

std::optional<TmaView> TmaView::ofResult(Problem &problem, size_t number) {
  // TMA would write past the end of a group of rows.
  if (problem.sharing.hasTail || problem.space->group ||
      scatterInto(problem.op.getResult(number)))
    return std::nullopt;
  const KernelSpace &space = *problem.space;
  Value result = problem.results()[number];
  std::optional<TmaView> view = of(problem, problem.storeOf(number),
                                   {space.row, space.col}, kEpilogueAssumes);
  if (!view)
    return std::nullopt;
  // A store would fill the last 16 bytes of a contiguous row, even past its
  // end.
  auto [variable, extent] = view->dimensions[view->axis];
  if (!problem.runsOf(variable, kVectorBytes / elementBytes(result))
           .isUniform(variable, extent))
    return std::nullopt;
  return view;
}

bool raddle::copiesRows(Problem problem) {
  StreamedOperand lhs = operandsOf(problem).all.front();
  if (problem.chip.mma != Mma::TensorMemory)
    return isa<GroupedMmOp>(problem.root()) && isGathered(problem, lhs);
  return !isa<MxMmOp>(problem.root()) &&
         problem.space->family != Family::BlockSparse &&
         !TmaView::of(problem, lhs) && isCopiedInVectors(problem, lhs);
}

bool raddle::allowsTma(Problem &problem) {
  Problem trial = problem;
  StreamedOperands operands = operandsOf(trial);
  return problem.chip.hasTma && problem.isTuned() &&
         llvm::all_of(problem.quantized,
                      [&](const QuantizedWeights &weights) {
                        return TmaView::of(trial, weights).has_value();
                      }) &&
         llvm::all_of(
             ArrayRef(operands.all).drop_back(problem.quantized.size()),
             [&](const StreamedOperand &operand) {
               if (operand.element().isF32())
                 return cast<ProductOpInterface>(problem.root()).allowsTf32() &&
                        TmaView::of(trial, operand);
               return TmaView::of(trial, operand) ||
                      (operand.axisOfK == kCols && copiesRows(trial));
             });
}

/// The first operand in memory whose rows TMA cannot follow, if the chip's
/// fastest products need TMA.
static Value findUnevenOperand(Problem &problem) {
  if (problem.chip.mma == Mma::Warp || problem.hasFewRows())
    return {};
  StreamedOperands operands = operandsOf(problem);
  for (const StreamedOperand &operand : operands.all) {
    std::optional<Copy> copy =
        findCopy(problem.sizes, problem.op, operand.tensor, operand.index);
    // The windows of a convolution are meant for `cp.async`.
    if (copy && copy->gathers.empty() && !operand.element().isF32() &&
        problem.op.getBody()->getOps<WindowOp>().empty() &&
        problem.sizes.elementsOf(operand.tensor) != 0 &&
        !TmaView::of(problem, copy->access, {operand.rows, operand.cols},
                     Problem::Assume::AlignmentAndSizes))
      return operand.tensor;
  }
  return {};
}

void raddle::remarkOnLoads(Problem &problem) {
  if (auto [operand, why] = findSlowOperand(problem); operand)
    emitRemark(problem.op.getLoc())
        << "'" << problem.root()->getName() << "' loads its "
        << operand.getType() << " operand on a slow path, because " << why;
  else if (Value uneven = findUnevenOperand(problem))
    emitRemark(problem.op.getLoc())
        << "'" << problem.root()->getName()
        << "' does without TMA, because the rows of its " << uneven.getType()
        << " operand are not evenly spaced and aligned";
}

TmaTile::TmaTile(KernelBuilder &k, const TmaView &view, Point shape,
                 TmaOptions options)
    : k(k), view(view),
      type(tile::SharedType::get(k.getContext(), shape[kRows], shape[kCols],
                                 tensorType(view.tensor).getElementType(),
                                 view.axis, kVectorBytes)),
      options(options) {
  int64_t bytes = elementBytes(view.tensor);
  int64_t width = type.getPanelBytes();
  TensorMap layout = {
      .offset = view.offset,
      .sizes = {view.dimensions[view.axis].extent,
                view.dimensions[1 - view.axis].extent},
      .strides = {view.stride},
      .box = {width / bytes, shape[1 - view.axis] / options.blocks},
      .swizzleBytes = width > kVectorBytes && options.isSwizzled ? width : 0,
      .roundsToTf32 = options.roundsToTf32};
  // One more dimension, in steps of 16 bytes, reaches any matrix of a batch,
  // however its offset is computed.
  if (view.outer != 0) {
    Expr any = min(k.problem.sizes.elementsOf(view.tensor),
                   k.problem.exprs().constant(1));
    layout.sizes.push_back(
        any * ceilDiv(k.problem.spanOf(view.tensor), kVectorBytes / bytes));
    layout.strides.push_back(k.problem.exprs().constant(kVectorBytes / bytes));
    layout.box.push_back(1);
  }
  map = k.tensorMap(view.tensor, layout);
}

Val TmaTile::at(Val offset, Point shape) const {
  return k.shared(tile::SharedType::get(k.getContext(), shape[kRows],
                                        shape[kCols], type.getElement(),
                                        view.axis, kVectorBytes),
                  offset);
}

SmallVector<Value> TmaTile::locate(Val row, Val col,
                                   const StepSource &source) const {
  std::array<Val, 2> corner = {row, col};
  Val outside = k.index(-type.getShape()[1 - view.axis]);
  SmallVector<Value> coordinates = {
      corner[view.axis].value,
      k.select(source.active, corner[1 - view.axis], outside).value};
  if (view.outer == 0)
    return coordinates;
  ElementwiseEmitter point(k);
  for (auto [variable, value] : source.variables)
    point.bind(variable, value);
  Val outer = point.emit(view.outer);
  coordinates.push_back(
      (outer / k.index(kVectorBytes / elementBytes(view.tensor))).value);
  return coordinates;
}

void TmaTile::load(Val offset, Val row, Val col, Val barrier,
                   const StepSource &source) const {
  SmallVector<Value> coordinates = locate(row, col, source);
  tile::TmaLoadOp::create(k, at(offset).value, map, coordinates, barrier.value,
                          options.blocks, options.isPaired);
}

void TmaTile::prefetch(Val row, Val col) const {
  SmallVector<Value> coordinates = locate(row, col, {});
  tile::TmaPrefetchOp::create(k, at(k.index(0)).value, map, coordinates);
}

void TmaTile::store(Val offset, Val row, Val col) const {
  SmallVector<Value> coordinates = locate(row, col, {});
  tile::TmaStoreOp::create(k, at(offset).value, map, coordinates);
}
