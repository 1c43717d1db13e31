// A write to a view of a tensor arrives as a scatter into that view, and then a
// step that puts the whole view back. The two become one scatter into the
// tensor, which touches only the updates.

#include "../GraphEditor.h"
#include "Steps.h"

#include "raddle/Analysis/Indexing.h"

using namespace mlir;
using namespace mlir::arith;
using namespace raddle;

namespace {

/// `whole` is `base` with the updates of `scatter`, which writes to a view of
/// it.
struct WriteBack {
  Value whole, base;
  ScatterOp scatter;
  /// From the scatter's destination down to `base`.
  SmallVector<Operation *> views;
};

/// Builds the scatter into the base.
class Retargeting {
public:
  Retargeting(GraphEditor &editor, const WriteBack &write)
      : editor(editor), b(editor.b), op(write.scatter), base(write.base),
        shape(editor.sizes.sizesOf(op.getUpdates())),
        entry(anyIndexOf(editor.sizes, op.getUpdates())),
        inView(Indexing::of(op).value().locate(editor.sizes, entry)),
        place(inView) {
    for (Operation *view : write.views)
      place = operandIndex(editor.sizes, view->getOpOperand(0), place);
    for (auto [dim, size] : llvm::enumerate(editor.sizes.sizesOf(base))) {
      size_t from = llvm::find(entry, place[dim]) - entry.begin();
      if (size != 1 && from < entry.size() && shape[from] == size)
        kept[dim] = static_cast<int64_t>(from);
      else if (size != 1)
        indexed.push_back(static_cast<int64_t>(dim));
    }
  }

  /// Null if no dimension of the base is left to carry the indices.
  Value build() {
    if (indexed.empty())
      return {};
    editor.moveTo(op);
    narrow = shape;
    for (int64_t from : llvm::make_second_range(kept))
      if (sharesIndicesAlong(from))
        narrow[from] = editor.sizes.context().constant(1);
    sizes = editor.build(narrow);

    Value isValid = readLookups();
    SmallVector<Value> indices;
    for (int64_t dim : indexed) {
      Value index = compute(place[dim]);
      // An index beyond the view must not reach the rest of the base.
      if (isValid && indices.empty())
        index = SelectOp::create(b, isValid, index,
                                 splat(editor.sizes.context().constant(-1)));
      indices.push_back(arrange(index, narrow));
    }
    Value mask = op.getMask()
                     ? arrange(buildBroadcast(b, op.getMask(), sizes), narrow)
                     : Value();
    auto scatter =
        ScatterOp::create(b, base.getType(), arrange(op.getUpdates(), shape),
                          base, indices, mask, indexed);
    scatter.setUnique(true);
    return scatter;
  }

private:
  bool sharesIndicesAlong(int64_t from) {
    auto moves = [&](Expr e) { return e.dependsOn(entry[from]); };
    return llvm::none_of(indexed,
                         [&](int64_t dim) { return moves(place[dim]); }) &&
           llvm::all_of(op->getOperands().drop_front(2), [&](Value index) {
             return tensorType(index).getDimSize(from) == 1;
           });
  }

  Value splat(Expr size) { return editor.splat(size, sizes); }

  /// Returns where all lookups lie within the view; null if there are none.
  Value readLookups() {
    Value all;
    for (auto [dim, given] : llvm::zip_equal(op.getDims(), op.getIndices())) {
      const Atom *lookup = inView[dim].asAtom();
      if (!lookup || lookup->kind != Atom::Kind::Lookup)
        continue;
      Value index = lookups[lookup] =
          buildBroadcast(b, buildWrapped(b, op, given, dim), sizes);
      Value isValid =
          CmpIOp::create(b, CmpIPredicate::ult, index, splat(lookup->rhs));
      all = all ? AndIOp::create(b, all, isValid) : isValid;
    }
    return all;
  }

  Value compute(const Atom &atom) {
    if (atom.kind == Atom::Kind::Lookup)
      return lookups.at(&atom);
    if (atom.kind == Atom::Kind::Variable)
      return buildIota(b, llvm::find(entry, atom.self) - entry.begin(), sizes);
    Value lhs = compute(atom.lhs);
    if (atom.kind == Atom::Kind::Div)
      return DivUIOp::create(b, lhs, compute(atom.rhs));
    return RemUIOp::create(b, lhs, compute(atom.rhs));
  }

  Value compute(Expr expr) {
    if (!expr.varies())
      return splat(expr);
    Value sum;
    for (const Term &term : expr.terms()) {
      Term fixed = term;
      llvm::erase_if(fixed.factors,
                     [](const Atom *atom) { return atom->varies(); });
      Value product = splat(expr.context().sum(fixed));
      for (const Atom *atom : term.factors)
        if (atom->varies())
          product = MulIOp::create(b, product, compute(*atom));
      sum = sum ? AddIOp::create(b, sum, product) : product;
    }
    return sum;
  }

  /// Gives a tensor over the entries, of the sizes `from`, the base's rank.
  /// What is not kept runs along the first indexed dimension.
  Value arrange(Value tensor, ArrayRef<Expr> from) {
    SmallVector<int64_t> order;
    Exprs to(place.size(), editor.sizes.context().constant(1));
    for (auto [dim, size] : llvm::enumerate(to)) {
      if (kept.contains(dim)) {
        order.push_back(kept.at(dim));
        size = from[order.back()];
      }
      if (static_cast<int64_t>(dim) != indexed.front())
        continue;
      for (int64_t other : llvm::seq(std::ssize(from))) {
        if (!llvm::is_contained(llvm::make_second_range(kept), other)) {
          order.push_back(other);
          size = size * from[other];
        }
      }
    }
    return buildReshape(b, TransposeOp::create(b, tensor, order),
                        editor.build(to));
  }

  GraphEditor &editor;
  ImplicitLocOpBuilder &b;
  ScatterOp op;
  Value base;
  /// The sizes of the updates, and those along which their indices differ.
  Exprs shape, narrow;
  MixedSizes sizes;
  /// An entry, and its place in the view and in the base.
  Exprs entry, inView, place;
  /// For a dimension of the base, the one of the updates that runs along it.
  std::map<size_t, int64_t> kept;
  SmallVector<int64_t> indexed;
  DenseMap<const Atom *, Value> lookups;
};

} // namespace

static bool rearranges(Operation *op) {
  return isa_and_present<ReshapeOp, TransposeOp, tensor::CastOp>(op);
}

/// The most views on either side of the scatter. Each may double an index.
static constexpr size_t kMostViews = 8;

static ScatterOp scatterBehindViews(Value tensor) {
  for (size_t n = 0; n < kMostViews && rearranges(tensor.getDefiningOp()); ++n)
    tensor = tensor.getDefiningOp()->getOperand(0);
  return tensor.getDefiningOp<ScatterOp>();
}

/// `op` may be a scatter of the whole view, or the inverse of the view.
static std::optional<WriteBack> matchWriteBack(SizeAnalysis &sizes,
                                               Operation *op) {
  auto outer = dyn_cast<ScatterOp>(op);
  if (outer ? outer.getMask() || isAtomic(outer) : !rearranges(op))
    return std::nullopt;
  WriteBack write = {op->getResult(0)};
  Value tensor = outer ? outer.getUpdates() : write.whole;
  write.scatter = scatterBehindViews(tensor);
  if (!write.scatter || isAtomic(write.scatter))
    return std::nullopt;
  Exprs index = anyIndexOf(sizes, tensor);
  Exprs place = outer ? Indexing::of(op).value().locate(sizes, index) : index;
  auto descend = [&] {
    Operation *view = tensor.getDefiningOp();
    tensor = view->getOperand(0);
    index = operandIndex(sizes, view, tensor, index);
    return view;
  };
  while (rearranges(tensor.getDefiningOp()))
    descend();
  tensor = write.scatter.getDest();
  while (
      write.views.size() < kMostViews &&
      (rearranges(tensor.getDefiningOp()) || tensor.getDefiningOp<SliceOp>())) {
    write.views.push_back(descend());
    write.base = tensor;
    if (index == place &&
        (outer ? tensor == outer.getDest()
               : sizes.sizesOf(tensor) == sizes.sizesOf(write.whole)))
      return write;
  }
  return std::nullopt;
}

/// Returns whether there was anything to merge.
static bool mergeOnce(FunctionOpInterface function) {
  GraphEditor editor(function);
  // The analysis knows no new value, so nothing uses those until the end.
  llvm::MapVector<Value, Value> replacements;
  for (Operation &op : function.front()) {
    std::optional<WriteBack> write =
        op.use_empty() ? std::nullopt : matchWriteBack(editor.sizes, &op);
    if (!write || replacements.contains(write->scatter))
      continue;
    Value merged = Retargeting(editor, *write).build();
    if (!merged)
      continue;
    handOnAttributes(write->scatter, merged.getDefiningOp());
    replacements[write->whole] =
        buildShapeCast(editor.b, merged, write->whole.getType());
    for (Operation *view : llvm::reverse(write->views))
      merged = editor.repeatView(view, merged);
    replacements[write->scatter] =
        buildShapeCast(editor.b, merged, write->scatter.getType());
  }
  for (auto [old, replacement] : replacements) {
    old.replaceAllUsesWith(replacement);
    editor.discard(old);
    editor.discard(replacement);
  }
  editor.finish();
  return !replacements.empty();
}

void raddle::scatterThroughViews(FunctionOpInterface function) {
  for (bool merges = !function.front().getOps<ScatterOp>().empty(); merges;)
    merges = mergeOnce(function);
}
