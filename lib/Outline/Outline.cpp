#include "Ownership.h"

#include "raddle/Dialect/Raddle/IR/Builders.h"
#include "raddle/Outline/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/RegionKindInterface.h"
#include "mlir/Transforms/RegionUtils.h"

namespace raddle {
#define GEN_PASS_DEF_OUTLINE
#include "raddle/Outline/Passes.h.inc"
} // namespace raddle

using namespace mlir;
using namespace raddle;

/// The operands of `op`, and what its regions capture.
static SetVector<Value> inputsOf(Operation *op) {
  SetVector<Value> inputs(op->operand_begin(), op->operand_end());
  getUsedValuesDefinedAbove(op->getRegions(), inputs);
  return inputs;
}

/// Whether a call in the regions of `op` would run in order and find its
/// callee. MLIR looks up no symbol through an unregistered op.
static bool admitsCalls(Operation *op) {
  return op->isRegistered() && !op->hasTrait<OpTrait::SymbolTable>() &&
         llvm::all_of(op->getRegions(), mayHaveSSADominance);
}

/// Wraps a scalar of the host's in a tensor, which is all that a graph takes.
static Value buildArgument(ImplicitLocOpBuilder &b, Value value) {
  if (value.getType().isIndex())
    return tensor::EmptyOp::create(b, MixedSizes{value, b.getIndexAttr(0)},
                                   b.getI8Type());
  if (isTensor(value))
    return value;
  return tensor::FromElementsOp::create(
      b, RankedTensorType::get({}, value.getType()), value);
}

namespace {

/// The ops of one block that become one call, in front of `anchor`.
struct Part {
  SetVector<Operation *> members;
  Operation *anchor = nullptr;
};

class Outliner {
public:
  Outliner(FunctionOpInterface function, SymbolTable &symbols)
      : function(function), symbols(symbols) {}

  void run();

private:
  bool enters(Operation *op) {
    return admitsCalls(op) &&
           (op == function || !isa<FunctionOpInterface, KernelOp>(op));
  }
  bool isReached(Operation *op) {
    return op == function ||
           (enters(op->getParentOp()) && isReached(op->getParentOp()));
  }
  bool isRepeatable(Operation *op);
  bool isNeededByHost(Operation *op);
  SetVector<Value> sourcesOf(Operation *op);
  SmallVector<Part> partition(Block &block);
  void copy(OpBuilder &b, Operation *op, IRMapping &copies);
  bool escapes(Value value, const Part &part);
  void outline(const Part &part);

  FunctionOpInterface function;
  SymbolTable &symbols;
  DenseMap<Operation *, bool> repeatable, needed;
  /// The ops that move into one part.
  DenseSet<Operation *> moved;
  /// The ops that each part copies if it needs them.
  DenseSet<Operation *> repeated;
  /// The ops that leave the function at the end.
  SetVector<Operation *> spent;
  SmallVector<AssumeOp> assumptions;
  int count = 0;
};

} // namespace

/// Whether `op` costs a graph nothing, so that no part should store its result.
bool Outliner::isRepeatable(Operation *op) {
  if (auto [known, isNew] = repeatable.try_emplace(op, false); !isNew || !op)
    return known->second;
  bool isFree =
      isScalarOp(op)
          ? llvm::all_of(op->getOperands(),
                         [&](Value operand) {
                           return isTensor(operand) ||
                                  isRepeatable(operand.getDefiningOp());
                         })
          : isTensorOp(op) && isa<ReshapeOp, TransposeOp, BroadcastOp, SliceOp,
                                  IotaOp, AdditiveMaskOp, arith::ConstantOp,
                                  tensor::CastOp, tensor::SplatOp>(op);
  return repeatable[op] = isFree;
}

/// Whether the result of the repeatable `op` must exist outside the parts.
bool Outliner::isNeededByHost(Operation *op) {
  if (auto [known, isNew] = needed.try_emplace(op, true); !isNew)
    return known->second;
  bool isNeeded =
      op->use_empty() || llvm::any_of(op->getUsers(), [&](Operation *user) {
        if (auto kernel = user->getParentOfType<KernelOp>())
          user = kernel;
        if (!isReached(user))
          return true;
        if (isRaddleOp(user))
          return false;
        return isRepeatable(user) ? isNeededByHost(user) : !isTensorOp(user);
      });
  return needed[op] = isNeeded;
}

/// What `op` needs, once the repeated ops are looked through.
SetVector<Value> Outliner::sourcesOf(Operation *op) {
  SetVector<Value> values = inputsOf(op);
  SetVector<Value> sources;
  for (size_t next = 0; next < values.size(); ++next) {
    if (Operation *maker = values[next].getDefiningOp();
        repeated.contains(maker))
      values.insert_range(maker->getOperands());
    else
      sources.insert(values[next]);
  }
  return sources;
}

/// The last part is open, and closes at the first host op that needs it. Each
/// call thus follows its operands, which rules out cycles.
SmallVector<Part> Outliner::partition(Block &block) {
  SmallVector<Part> parts(1);
  DenseMap<Operation *, int> partOf;
  for (Operation &op : block) {
    if (spent.contains(&op))
      continue;
    SetVector<Value> sources = sourcesOf(&op);
    int open = static_cast<int>(parts.size()) - 1;
    int latest = -1;
    for (Value source : sources)
      latest = std::max(latest, partOf.lookup_or(source.getDefiningOp(), -1));
    if (!moved.contains(&op)) {
      if (latest == open) {
        parts.back().anchor = &op;
        parts.emplace_back();
      }
      continue;
    }
    // Graph ops are pure, so one may join its producers in an earlier call.
    auto isReady = [&](Value source) {
      Operation *maker = source.getDefiningOp();
      return !maker || maker->getBlock() != &block || partOf.contains(maker) ||
             maker->isBeforeInBlock(parts[latest].anchor);
    };
    if (latest < 0 || (latest != open && !llvm::all_of(sources, isReady)))
      latest = open;
    parts[latest].members.insert(&op);
    partOf[&op] = latest;
  }
  // Only another block, or nothing at all, uses what is still open.
  if (Part &last = parts.back(); !last.members.empty())
    last.anchor = last.members.back();
  return parts;
}

/// Clones `op` into a part, after the repeated ops that it needs.
void Outliner::copy(OpBuilder &builder, Operation *op, IRMapping &copies) {
  for (Value input : inputsOf(op))
    if (!copies.contains(input))
      copy(builder, input.getDefiningOp(), copies);
  Operation *clone = builder.clone(*op, copies);
  if (!isa<tensor::SplatOp, arith::SelectOp>(op) ||
      clone->getOperand(0).getType() == op->getOperand(0).getType())
    return;
  // The scalar operand came as a tensor of rank 0.
  ImplicitLocOpBuilder b(op->getLoc(), clone);
  if (auto splat = dyn_cast<tensor::SplatOp>(clone)) {
    copies.map(op->getResult(0),
               BroadcastOp::create(b, splat.getType(), clone->getOperand(0),
                                   splat.getDynamicSizes())
                   .getResult());
    splat.erase();
  } else {
    clone->setOperand(0, buildBroadcast(b, clone->getOperand(0),
                                        buildSizes(b, clone->getOperand(1))));
  }
}

/// Whether anything outside `part` needs `value`, or a repeated op on it.
bool Outliner::escapes(Value value, const Part &part) {
  return llvm::any_of(value.getUsers(), [&](Operation *user) {
    if (repeated.contains(user) && spent.contains(user))
      return escapes(user->getResult(0), part);
    return !isa<AssumeOp>(user) && !part.members.contains(user) &&
           !part.members.contains(user->getParentOp());
  });
}

void Outliner::outline(const Part &part) {
  SetVector<Value> inputs;
  SmallVector<Value> outputs;
  for (Operation *op : part.members) {
    for (Value source : sourcesOf(op))
      if (!part.members.contains(source.getDefiningOp()))
        inputs.insert(source);
    for (Value result : op->getResults())
      if (escapes(result, part))
        outputs.push_back(result);
  }
  spent.insert_range(part.members);
  if (outputs.empty())
    return;

  ImplicitLocOpBuilder host(part.members.front()->getLoc(), part.anchor);
  auto arguments = llvm::map_to_vector(
      inputs, [&](Value input) { return buildArgument(host, input); });
  auto callee = func::FuncOp::create(
      host.getLoc(), (function.getName() + "_part" + Twine(count++)).str(),
      host.getFunctionType(ValueRange(arguments).getTypes(),
                           ValueRange(outputs).getTypes()));
  callee.setPrivate();
  symbols.insert(callee);

  auto b =
      ImplicitLocOpBuilder::atBlockEnd(host.getLoc(), callee.addEntryBlock());
  IRMapping copies;
  for (auto [input, argument] : llvm::zip_equal(inputs, callee.getArguments()))
    copies.map(input, input.getType().isIndex()
                          ? Value(tensor::DimOp::create(b, argument, 0))
                          : Value(argument));
  for (Operation *op : part.members)
    copy(b, op, copies);
  for (AssumeOp assume : assumptions)
    if (assume->getBlock()->findAncestorOpInBlock(*part.anchor) &&
        llvm::all_of(sourcesOf(assume),
                     [&](Value source) { return copies.contains(source); }))
      copy(b, assume, copies);
  func::ReturnOp::create(b, llvm::map_to_vector(outputs, [&](Value output) {
                           return copies.lookup(output);
                         }));

  auto call = func::CallOp::create(host, callee, arguments);
  for (auto [output, result] : llvm::zip_equal(outputs, call.getResults()))
    output.replaceAllUsesWith(result);
}

void Outliner::run() {
  SmallVector<Block *> blocks;
  function->walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (auto assume = dyn_cast<AssumeOp>(op)) {
      assumptions.push_back(assume);
      spent.insert(op);
    } else if (!isRepeatable(op)) {
      if (isTensorOp(op))
        moved.insert(op);
    } else if (!isNeededByHost(op)) {
      repeated.insert(op);
      spent.insert(op);
    } else {
      (isRaddleOp(op) ? moved : repeated).insert(op);
    }
    if (!enters(op))
      return WalkResult::skip();
    for (Region &region : op->getRegions())
      llvm::append_range(blocks, llvm::make_pointer_range(region));
    return WalkResult::advance();
  });

  for (Block *block : blocks)
    for (const Part &part : partition(*block))
      outline(part);
  for (Operation *op : spent)
    op->dropAllReferences();
  for (Operation *op : spent)
    op->erase();
}

namespace {

struct OutlinePass : raddle::impl::OutlineBase<OutlinePass> {
  void runOnOperation() override {
    SmallVector<Operation *> tables;
    getOperation()->walk<WalkOrder::PreOrder>([&](Operation *op) {
      if (auto module = dyn_cast<ModuleOp>(op);
          module && (module->hasAttr(kGraphModuleAttr) || isLowered(module)))
        return WalkResult::skip();
      if (op->hasTrait<OpTrait::SymbolTable>())
        tables.push_back(op);
      return WalkResult::advance();
    });
    for (Operation *table : tables)
      outlineIn(table);
  }

  static void outlineIn(Operation *table) {
    Ownership ownership(table);
    if (ownership.isPure())
      return;
    SymbolTable symbols(table);
    for (FunctionOpInterface function :
         llvm::to_vector(table->getRegion(0).getOps<FunctionOpInterface>()))
      if (ownership.isHosts(function))
        Outliner(function, symbols).run();
  }
};

} // namespace
