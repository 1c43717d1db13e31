// One sweep in program order: the operands of an op are final when it is met.

#include "Rules.h"

#include "raddle/Dialect/Raddle/IR/GraphTypes.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"

#include <map>

using namespace mlir;
using namespace raddle;
using namespace raddle::recover;

Value recover::repeat(GraphEditor &editor, Operation *op, ValueRange operands,
                      Type type) {
  Operation *copy = op->clone();
  copy->setOperands(operands);
  copy->getResult(0).setType(type);
  return editor.b.insert(copy)->getResult(0);
}

Value recover::repeatViews(GraphEditor &editor, Value viewed, Value base,
                           Value other) {
  SmallVector<Operation *> views;
  for (; viewed != base; viewed = views.back()->getOperand(0))
    views.push_back(viewed.getDefiningOp());
  for (Operation *view : llvm::reverse(views))
    other = editor.repeatView(view, other);
  return other;
}

Value recover::buildUniform(GraphEditor &editor, TypedAttr number, Value like) {
  Exprs shape = editor.sizes.sizesOf(like);
  return editor.canBuild(shape)
             ? buildSplat(editor.b, number, editor.build(shape))
             : Value();
}

/// Whether `op` gives a tensor of a graph.
static bool isGraphOp(Operation *op) {
  return op && op->getNumResults() == 1 && op->getNumRegions() == 0 &&
         isa<RankedTensorType>(op->getResult(0).getType()) &&
         llvm::all_of(llvm::concat<Value>(op->getOperands(), op->getResults()),
                      [](Value value) {
                        return isGraphType(value.getType()) ||
                               isInnerDouble(value.getType());
                      }) &&
         (isa_and_present<RaddleDialect>(op->getDialect()) || isPointwise(op) ||
          isa<arith::ConstantOp, tensor::CastOp, tensor::SplatOp>(op));
}

namespace {

class Sweep : OpBuilder::Listener {
public:
  explicit Sweep(FunctionOpInterface function) : editor(function) {
    editor.b.setListener(this);
    DenseSet<Operation *> checking;
    for (const SizeCheck &check : editor.sizes.checks())
      checking.insert(check.op);
    SmallVector<Operation *> dims;
    function->walk<WalkOrder::PreOrder>([&](Operation *op) {
      if (isa<cf::AssertOp>(op) && isSizeArithmetic(op) &&
          !checking.contains(op)) {
        op->erase();
        return WalkResult::skip();
      }
      if (isa<tensor::DimOp>(op) || isGraphOp(op))
        (isa<tensor::DimOp>(op) ? dims : ops).push_back(op);
      bool isClosed =
          isa<KernelOp>(op) ||
          (op != function && op->hasTrait<OpTrait::IsIsolatedFromAbove>());
      return isClosed ? WalkResult::skip() : WalkResult::advance();
    });
    // No size may keep a tensor alive, or count as one of its users.
    ops.insert(ops.begin(), dims.begin(), dims.end());
    pending.insert_range(ops);
  }

  void run() {
    if (editor.sizes.context().overflowed())
      return;
    for (Operation *op : ops)
      visit(op);
  }

private:
  using Key = SmallVector<const void *>;

  void notifyOperationInserted(Operation *op, OpBuilder::InsertPoint) override {
    editor.sizes.add(op);
    if (isGraphOp(op) || isa<tensor::DimOp>(op)) {
      pending.insert(op);
      built.push_back(op);
    }
  }

  /// Equal for ops that give the same tensor.
  Key keyOf(Operation *op) {
    Key key = {op->getBlock(), op->getName().getAsOpaquePointer(),
               op->getAttrDictionary().getAsOpaquePointer(),
               op->getResult(0).getType().getAsOpaquePointer()};
    for (Value operand : op->getOperands()) {
      Expr size = isTensor(operand) ? Expr() : editor.sizes.integerOf(operand);
      key.push_back(size ? std::bit_cast<const void *>(size)
                         : operand.getAsOpaquePointer());
    }
    return key;
  }

  Value simplifySize(tensor::DimOp dim) {
    if (!dim.getSource().getDefiningOp() ||
        isTensor(dim.getSource()) !=
            isa<RankedTensorType>(dim.getSource().getType()))
      return {};
    Expr size = editor.sizes.valueOf(dim.getResult());
    bool isOwn = false;
    size.substitute([&](const Atom &symbol) {
      Value origin = editor.sizes.originOf(symbol).value;
      isOwn |= !origin || origin.getDefiningOp();
      return Expr();
    });
    if (isOwn || !editor.canBuild(size))
      return {};
    return getValueOrCreateConstantIndexOp(editor.b, dim.getLoc(),
                                           editor.build(size).front());
  }

  Value simplify(Operation *op) {
    if (auto dim = dyn_cast<tensor::DimOp>(op))
      return simplifySize(dim);
    if (isPinned(op) && isPointwise(op))
      return {};
    for (auto *rule :
         {simplifyView, simplifyPointwise, simplifyIndices, simplifyReduction,
          simplifyProduct, simplifyConvolution, layOutWeight, recoverNorm,
          recoverSoftmax, recoverActivation, arrangeAttention})
      if (Value better = rule(editor, op))
        return better;
    Key key = keyOf(op);
    auto [twin, isNew] = seen.try_emplace(key, op);
    if (isNew)
      keys[op] = key;
    return isNew ? Value() : twin->second->getResult(0);
  }

  void visit(Operation *op) {
    if (!pending.erase(op) || op->use_empty())
      return;
    editor.moveTo(op);
    Value result = op->getResult(0);
    Value better = simplify(op);
    if (better && better != result)
      result.replaceAllUsesWith(
          isTensor(result) ? buildShapeCast(editor.b, better, result.getType())
                           : better);
    SmallVector<Operation *> added = std::exchange(built, {});
    for (Operation *each : added)
      if (llvm::any_of(each->getResults(), isTensor) &&
          !each->hasTrait<OpTrait::ConstantLike>())
        handOnAttributes(op, each);
    erase(op);
    // A rule may have built ops before it gave up.
    for (Operation *each : llvm::reverse(added))
      if (pending.contains(each))
        erase(each);
    for (Operation *each : added)
      visit(each);
  }

  /// Erases `root`, and what it comes from, as far as they are unused.
  void erase(Operation *root) {
    llvm::SetVector<Operation *> candidates;
    for (candidates.insert(root); !candidates.empty();) {
      Operation *op = candidates.pop_back_val();
      if (!op->use_empty() || !(isGraphOp(op) || isa<tensor::DimOp>(op)))
        continue;
      for (Value operand : op->getOperands())
        if (operand.getDefiningOp())
          candidates.insert(operand.getDefiningOp());
      if (auto key = keys.find(op); key != keys.end()) {
        seen.erase(key->second);
        keys.erase(key);
      }
      pending.erase(op);
      editor.sizes.forget(op);
      op->erase();
    }
  }

  GraphEditor editor;
  SmallVector<Operation *> ops, built;
  /// The ops that exist and have not been met.
  DenseSet<Operation *> pending;
  std::map<Key, Operation *> seen;
  DenseMap<Operation *, Key> keys;
};

} // namespace

void raddle::recoverGraph(FunctionOpInterface function) {
  Sweep(function).run();
}
