#include "raddle/Analysis/KernelSpace.h"

#include "raddle/Analysis/IndexMaps.h"

#include <cmath>

using namespace mlir;
using namespace raddle;

/// `size` if each symbol is near `typical`. It is a double because many typical
/// sizes multiply to more than any tensor has, and more than 64 bits hold.
static double guess(Expr size, int64_t typical) {
  auto valueOf = [&](const Atom &atom) -> double {
    if (atom.isSymbol())
      return std::max(std::min(typical, atom.bounds.upper), atom.bounds.lower);
    double a = guess(atom.lhs, typical);
    double b = guess(atom.rhs, typical);
    if (atom.kind == Atom::Kind::Min)
      return std::min(a, b);
    if (atom.kind == Atom::Kind::Max)
      return std::max(a, b);
    double quotient = b == 0 ? 0 : std::floor(a / b);
    return atom.kind == Atom::Kind::Div ? quotient : a - quotient * b;
  };
  double sum = 0;
  for (const Term &term : size.terms()) {
    double product = term.coefficient;
    for (const Atom *factor : term.factors)
      product *= valueOf(*factor);
    sum += product;
  }
  return sum;
}

int64_t raddle::estimate(Expr size, int64_t typical) {
  // Unlike `std::clamp`, these two calls remove a NaN.
  constexpr double kBeyondMemory = 0x1p40;
  return std::fmax(std::fmin(guess(size, typical), kBeyondMemory), 1);
}

KernelSpace::KernelSpace(SizeAnalysis &sizes, Operation *root)
    : RootSpace(cast<KernelRootOpInterface>(root).getSpace(sizes)),
      family(cast<KernelRootOpInterface>(root).getFamily()), sizes(sizes),
      rootOps{root} {
  for (auto [result, placement] : llvm::zip_equal(root->getResults(), results))
    placements[result] = placement;
}

const TensorPlacement *KernelSpace::find(Value value) const {
  auto found = placements.find(value);
  return found == placements.end() ? nullptr : &found->second;
}

Exprs KernelSpace::inputIndex(ReduceOp reduce) const {
  if (const TensorPlacement *input = find(reduce.getInput()))
    return input->index;
  auto [kept, reduced] =
      reduce.keptAndReduced(sizes.sizesOf(reduce.getInput()));
  Exprs rows = delinearize(row.variable, kept);
  Exprs cols = delinearize(col.variable, reduced);
  Exprs index(rows.size() + cols.size());
  for (int64_t dim : llvm::reverse(llvm::seq<int64_t>(std::ssize(index))))
    index[dim] = (reduce.reduces(dim) ? cols : rows).pop_back_val();
  return index;
}

bool KernelSpace::placeReduce(ReduceOp reduce) {
  auto [keptSizes, reducedSizes] =
      reduce.keptAndReduced(sizes.sizesOf(reduce.getInput()));
  if (family != Family::Reduction ||
      sizes.context().product(keptSizes) != row.extent ||
      sizes.context().product(reducedSizes) != col.extent)
    return false;
  Exprs index;
  for (auto [dim, coordinate] : llvm::enumerate(inputIndex(reduce))) {
    bool reduced = reduce.reduces(static_cast<int64_t>(dim));
    if (coordinate.dependsOn(reduced ? row.variable : col.variable))
      return false;
    if (!reduced || reduce.getKeepdim())
      index.push_back(reduced ? sizes.context().constant(0) : coordinate);
  }
  rootOps.push_back(reduce);
  placements[reduce] = {index, /*perRow=*/true};
  return true;
}

bool KernelSpace::placeSibling(Operation *product) {
  Operation *first = rootOps.front();
  Value rhs = product->getOperand(1);
  if (rootOps.size() > 2 || isa<MxMmOp>(first) ||
      product->getName() != first->getName() ||
      endsOf(product) != endsOf(first) ||
      BlockScales::of(product).has_value() !=
          BlockScales::of(first).has_value() ||
      product->getAttrDictionary() != first->getAttrDictionary() ||
      product->getOperand(0) != first->getOperand(0) ||
      rhs.getType() != first->getOperand(1).getType() ||
      sizes.sizesOf(rhs) != sizes.sizesOf(first->getOperand(1)) ||
      llvm::any_of(product->getOperands(), [&](Value v) { return find(v); }))
    return false;
  rootOps.push_back(product);
  TensorPlacement placement = *find(first->getResult(0));
  placements[product->getResult(0)] = placement;
  return true;
}

bool raddle::isLogSumExpOf(SdpaOp op, SdpaOp first) {
  SdpaOp::Properties properties = first.getProperties();
  properties.log_sum_exp = op.getLogSumExpAttr();
  return op.getLogSumExp() && !first.getLogSumExp() &&
         properties == op.getProperties() &&
         llvm::equal(op->getOperands(), first->getOperands()) &&
         OperationEquivalence::isRegionEquivalentTo(
             &op.getScore(), &first.getScore(),
             OperationEquivalence::IgnoreLocations);
}

bool KernelSpace::placeLogSumExp(SdpaOp op) {
  auto first = dyn_cast<SdpaOp>(rootOps.front());
  if (!first || rootOps.size() > 1 || !isLogSumExpOf(op, first) ||
      col.extent.range().lower < 1)
    return false;
  rootOps.push_back(op);
  TensorPlacement placement = {find(first)->index, /*perRow=*/true};
  placement.index.back() = sizes.context().constant(0);
  placements[op] = placement;
  return true;
}

/// Takes the atoms that spelling out `e` needs from `budget`, until it is
/// spent.
static void spend(int64_t &budget, Expr e) {
  for (const Term &term : e.terms()) {
    for (const Atom *atom : term.factors) {
      if (!atom->varies() || --budget < 0 || atom->isSymbol())
        continue;
      spend(budget, atom->lhs);
    }
  }
}

/// Each reshape after a transpose may double an index, and the time that every
/// question about it takes.
static bool isTangled(ArrayRef<Expr> index) {
  int64_t budget = 512;
  for (Expr coordinate : index)
    spend(budget, coordinate);
  return budget < 0;
}

std::optional<TensorPlacement> KernelSpace::followView(Operation *view) const {
  const TensorPlacement *input = find(view->getOperand(0));
  if (!input)
    return std::nullopt;
  if (std::optional<Exprs> index = resultIndex(sizes, view, input->index))
    return isTangled(*index)
               ? std::nullopt
               : std::optional(TensorPlacement{*index, input->perRow});
  if (!isa<BroadcastOp>(view) || !input->perRow)
    return std::nullopt;

  // A row's result may spread back over as many elements as the row has.
  Exprs shape = sizes.sizesOf(view->getResult(0));
  Exprs index(shape.size() - input->index.size());
  for (auto [coordinate, size] : llvm::zip_equal(
           input->index, tensorType(view->getOperand(0)).getShape()))
    index.push_back(size == 1 ? Expr() : coordinate);
  Exprs added;
  for (auto [coordinate, size] : llvm::zip_equal(index, shape))
    if (!coordinate)
      added.push_back(size);
  if (sizes.context().product(added) != col.extent)
    return std::nullopt;
  Exprs cols = delinearize(col.variable, added);
  for (Expr &coordinate : llvm::reverse(index))
    if (!coordinate)
      coordinate = cols.pop_back_val();
  return TensorPlacement{index};
}

std::optional<TensorPlacement>
KernelSpace::followPointwise(Operation *op) const {
  std::optional<TensorPlacement> common;
  for (Value operand : op->getOperands()) {
    const TensorPlacement *placement = find(operand);
    if (placement && common && common->index != placement->index)
      return std::nullopt;
    if (placement)
      common = *placement;
  }
  return common;
}

bool KernelSpace::place(Operation *op) {
  // No thread knows an element of a table until the launch is over.
  if (family == Family::Bucket || family == Family::CountSort)
    return false;
  if (auto reduce = dyn_cast<ReduceOp>(op))
    return placeReduce(reduce);
  if (auto sdpa = dyn_cast<SdpaOp>(op))
    return placeLogSumExp(sdpa);
  if (std::optional<Family> own = familyOfRoot(op))
    return (own == Family::Matmul || own == Family::Grouped) &&
           placeSibling(op);
  std::optional<TensorPlacement> placement;
  if (isView(op))
    placement = followView(op);
  else if (isPointwise(op))
    placement = followPointwise(op);
  if (placement)
    placements[op->getResult(0)] = *placement;
  return placement.has_value();
}
