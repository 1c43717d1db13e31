#include "ScalarBuilder.h"

using namespace mlir;
using namespace raddle::tile;

unsigned ScalarBuilder::SameOp::getHashValue(const Operation *op) {
  return OperationEquivalence::computeHash(
      const_cast<Operation *>(op), OperationEquivalence::directHashValue,
      OperationEquivalence::ignoreHashValue,
      OperationEquivalence::IgnoreLocations);
}

bool ScalarBuilder::SameOp::isEqual(const Operation *a, const Operation *b) {
  auto isMarker = [](const Operation *op) {
    return op == getEmptyKey() || op == getTombstoneKey();
  };
  if (a == b || isMarker(a) || isMarker(b))
    return a == b;
  return OperationEquivalence::isEquivalentTo(
      const_cast<Operation *>(a), const_cast<Operation *>(b),
      OperationEquivalence::exactValueMatch, nullptr,
      OperationEquivalence::IgnoreLocations);
}

ScalarBuilder::ScalarBuilder(Location loc, Block *entry)
    : ImplicitLocOpBuilder(loc, loc.getContext()), detached(loc.getContext()),
      entry(entry), scopes(1) {
  continueIn(entry);
}

Value ScalarBuilder::place(Operation *op) {
  size_t needed = 0;
  for (Value operand : op->getOperands())
    needed = std::max(needed, depths.lookup(operand.getParentBlock()));
  for (Scope &scope : MutableArrayRef(scopes).drop_front(needed).take_front(
           leavesBranches ? 1 : scopes.size())) {
    if (auto twin = scope.ops.find(op); twin != scope.ops.end()) {
      op->destroy();
      return (*twin)->getResult(0);
    }
  }
  // Work stays under a branch, which may seldom be taken.
  size_t depth = scopes.size() - 1;
  while (depth > needed && (scopes[depth].isLoop || leavesBranches))
    --depth;
  Block *block = scopes[depth].block;
  bool isOuter = depth + 1 < scopes.size();
  block->getOperations().insert(
      isOuter ? std::prev(block->end()) : block->end(), op);
  scopes[depth].ops.insert(op);
  return op->getResult(0);
}

Value ScalarBuilder::constant(TypedAttr value) {
  Value &known = constants[value];
  if (!known) {
    OpBuilder atEntry = OpBuilder::atBlockBegin(entry);
    known = LLVM::ConstantOp::create(atEntry, getLoc(), value.getType(), value);
  }
  return known;
}

Value ScalarBuilder::integer(Type type, int64_t value) {
  APInt wrapped = APInt(64, value).zextOrTrunc(type.getIntOrFloatBitWidth());
  return constant(getIntegerAttr(type, wrapped));
}

Value ScalarBuilder::add(Value a, Value b) {
  if (!a || !b)
    return a ? a : b;
  return pure<LLVM::AddOp>(a, b);
}

Value ScalarBuilder::scale(Value a, int64_t factor) {
  if (!a || factor == 0)
    return {};
  return factor == 1 ? a : with<LLVM::MulOp>(a, factor);
}

Value ScalarBuilder::bits(Value value, int64_t shift, int64_t extent) {
  return with<LLVM::AndOp>(
      shift == 0 ? value : with<LLVM::LShrOp>(value, shift), extent - 1);
}

Value ScalarBuilder::compare(LLVM::ICmpPredicate predicate, Value lhs,
                             int64_t rhs) {
  return pure<LLVM::ICmpOp>(predicate, lhs, integer(lhs.getType(), rhs));
}

Value ScalarBuilder::select(Value condition, Value yes, Value no) {
  return pure<LLVM::SelectOp>(condition, yes, no);
}

Value ScalarBuilder::both(Value a, Value b) {
  if (!a || !b)
    return a ? a : b;
  return pure<LLVM::AndOp>(a, b);
}

Value ScalarBuilder::bitcast(Value value, Type type) {
  if (auto earlier = value.getDefiningOp<LLVM::BitcastOp>())
    value = earlier.getArg();
  return value.getType() == type ? value : pure<LLVM::BitcastOp>(type, value);
}

Value ScalarBuilder::resize(Value value, Type type, bool isSigned) {
  if (value.getType() == type)
    return value;
  if (value.getType().getIntOrFloatBitWidth() > type.getIntOrFloatBitWidth())
    return pure<LLVM::TruncOp>(type, value);
  return isSigned ? pure<LLVM::SExtOp>(type, value)
                  : pure<LLVM::ZExtOp>(type, value);
}

Value ScalarBuilder::intrinsic(StringRef name, Type type, ValueRange args) {
  return pure<LLVM::CallIntrinsicOp>(type, getStringAttr(name), args);
}

Values ScalarBuilder::assembly(const Twine &text, const Twine &constraints,
                               TypeRange results, ValueRange operands,
                               bool hasSideEffects) {
  Type type = results.empty() ? Type() : results.front();
  if (results.size() > 1)
    type = LLVM::LLVMStructType::getLiteral(getContext(),
                                            llvm::to_vector(results));
  auto op = LLVM::InlineAsmOp::create(
      *this, type, operands, text.str(), constraints.str(), hasSideEffects,
      /*is_align_stack=*/false, LLVM::TailCallKind::None,
      /*asm_dialect=*/nullptr, /*operand_attrs=*/nullptr);
  return type ? fields(op.getRes()) : Values();
}

Values ScalarBuilder::fields(Value structure) {
  auto type = dyn_cast<LLVM::LLVMStructType>(structure.getType());
  if (!type)
    return {structure};
  Values values;
  for (int64_t field : llvm::seq<int64_t>(std::ssize(type.getBody())))
    values.push_back(LLVM::ExtractValueOp::create(*this, structure, field));
  return values;
}

Block *ScalarBuilder::newBlock(TypeRange arguments) {
  Block *block = &entry->getParent()->emplaceBlock();
  for (Type type : arguments)
    block->addArgument(type, getLoc());
  return block;
}

void ScalarBuilder::continueIn(Block *block) {
  // Keep the blocks in the order in which they run.
  block->moveBefore(entry->getParent(), entry->getParent()->end());
  scopes.back().block = block;
  depths[block] = scopes.size() - 1;
  setInsertionPointToEnd(block);
}

void ScalarBuilder::when(Value condition, function_ref<void()> build) {
  if (!condition)
    return build();
  auto yes = [&] {
    build();
    return Values();
  };
  branch(condition, yes, [] { return Values(); });
}

Values ScalarBuilder::branch(Value condition, function_ref<Values()> yes,
                             function_ref<Values()> no) {
  Block *sides[] = {newBlock({}), newBlock({})};
  Block *after = nullptr;
  LLVM::CondBrOp::create(*this, condition, sides[0], sides[1]);
  for (auto [block, build] : llvm::zip(sides, std::array{yes, no})) {
    scopes.push_back({block, /*isLoop=*/false, {}});
    continueIn(block);
    Values results = build();
    if (!after)
      after = newBlock(ValueRange(results).getTypes());
    LLVM::BrOp::create(*this, results, after);
    scopes.pop_back();
  }
  continueIn(after);
  return Values(after->getArguments());
}

Values ScalarBuilder::loop(Value from, Value to, Value step, ValueRange initial,
                           function_ref<Values(Value, ValueRange)> body) {
  Block *first = newBlock(initial.getTypes());
  Value counter = first->addArgument(from.getType(), getLoc());
  Block *after = newBlock(initial.getTypes());
  auto repeatOrLeave = [&](Value next, ValueRange carried) {
    Values arguments(carried);
    arguments.push_back(next);
    Value more = pure<LLVM::ICmpOp>(LLVM::ICmpPredicate::slt, next, to);
    return LLVM::CondBrOp::create(*this, more, first, arguments, after,
                                  carried);
  };
  repeatOrLeave(from, initial);
  scopes.push_back({first, /*isLoop=*/true, {}});
  continueIn(first);
  Values carried = body(counter, first->getArguments().drop_back());
  LLVM::CondBrOp latch = repeatOrLeave(add(counter, step), carried);
  // The kernel is already unrolled as needed; more only costs ptxas time.
  auto rolled = LLVM::LoopUnrollAttr::get(getContext(), getBoolAttr(true), {},
                                          {}, {}, {}, {}, {});
  latch.setLoopAnnotationAttr(
      LLVM::LoopAnnotationAttr::get(getContext(), {}, {}, {}, rolled, {}, {},
                                    {}, {}, {}, {}, {}, {}, {}, {}, {}));
  scopes.pop_back();
  continueIn(after);
  return Values(after->getArguments());
}

Values ScalarBuilder::repeatWhile(ValueRange initial,
                                  function_ref<Values(ValueRange)> body) {
  Block *first = newBlock(initial.getTypes());
  Block *after = newBlock(initial.getTypes());
  LLVM::BrOp::create(*this, initial, first);
  scopes.push_back({first, /*isLoop=*/true, {}});
  continueIn(first);
  if (Values next = body(first->getArguments()); !next.empty()) {
    ValueRange carried = ValueRange(next).drop_front();
    LLVM::CondBrOp::create(*this, next.front(), first, carried, after, carried);
  }
  scopes.pop_back();
  continueIn(after);
  return Values(after->getArguments());
}
