// Hopper's asynchronous MMAs. NVVM's wgmma and its wait carry no values that
// LLVM would keep in order, so both are written as inline PTX.

#include "SharedMatrix.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::tile;

/// The constraints of results of these `types`, each tied to an operand if
/// `tied`.
static std::string accumulatorConstraints(TypeRange types, bool tied) {
  size_t count = types.size();
  SmallVector<std::string> constraints;
  for (Type type : types)
    constraints.push_back(type.isF32() ? "=f" : "=r");
  for (size_t number : llvm::seq(tied ? count : 0))
    constraints.push_back(std::to_string(number));
  return llvm::join(constraints, ",");
}

static StringRef nameOf(Type element) {
  if (element.isInteger())
    return "s8";
  if (element.isFloat(8))
    return isa<Float8E5M2Type>(element) ? "e5m2" : "e4m3";
  if (element.isF32())
    return "tf32";
  return element.isF16() ? "f16" : "bf16";
}

/// The instruction for `registers` accumulators. Without `a`, the A operand is
/// in 4 registers.
static std::string wgmmaText(const std::optional<SharedMatrix> &a,
                             const SharedMatrix &b, size_t registers,
                             bool accumulates) {
  size_t first = accumulates ? 2 * registers : registers;
  std::string text = llvm::formatv(
      "wgmma.mma_async.sync.aligned.m64n{0}k{1}.{8}.{2}.{3} {4}, {5}, ${6}, "
      "{7}",
      2 * registers, mmaK(b.element()), nameOf(a.value_or(b).element()),
      nameOf(b.element()), operandList(0, registers),
      a ? "$" + std::to_string(first) : operandList(first, 4),
      first + (a ? 1 : 4), accumulates ? 1 : 0,
      b.element().isInteger() ? "s32" : "f32");
  if (b.element().isFloat())
    text += ", 1, 1";
  if (b.element().isFloat(16))
    for (const SharedMatrix *matrix : {a ? &*a : nullptr, &b})
      if (matrix)
        text += matrix->isTransposed() ? ", 1" : ", 0";
  return text + ";";
}

void raddle::tile::lower(Lowering &l, WgmmaOp op) {
  int64_t axis = op.getWarpAxis();
  Distribution distribution(op.getType());
  std::array<Value, 2> operands = {op.getLhs(), op.getRhs()};
  SharedMatrix b(l, operands[1 - axis], axis);
  std::optional<SharedMatrix> a;
  Values fragments;
  Value groupBytes;
  if (isa<SharedType>(operands[axis].getType()))
    a.emplace(l, operands[axis], 1 - axis);
  else
    fragments = l.pack(l.registersOf(operands[axis]), b.element());
  if (a && distribution.threads().back().extent > kWarpgroup) {
    Value line = l.with<LLVM::AndOp>(l.originOf(distribution, axis, kWarpSize),
                                     -kWgmmaRows);
    groupBytes = l.scale(line, a->offsetOf(kWgmmaRows, 0) / kWgmmaRows);
  }
  Values earlier =
      op.getAccumulator() ? l.valuesOf(op.getAccumulator()) : Values();
  size_t count = op.getType().getDimSize(1 - axis) / 2;
  SmallVector<Type> types(count, op.getType().getElementType());

  NVVM::WgmmaFenceAlignedOp::create(l);
  ArrayRef<Value> unused = fragments;
  Values results;
  while (results.size() < distribution.registers().size()) {
    int64_t line = distribution.registers()[results.size()][axis];
    Values sums;
    if (!earlier.empty())
      llvm::append_range(sums, ArrayRef(earlier).slice(results.size(), count));
    for (int64_t k = 0;
         k < cast<SharedType>(operands[1 - axis].getType()).getShape()[axis];
         k += mmaK(b.element())) {
      bool accumulates = !sums.empty();
      if (a) {
        sums.push_back(a->describe(line, k, groupBytes));
      } else {
        llvm::append_range(sums, unused.take_front(4));
        unused = unused.drop_front(4);
      }
      sums.push_back(b.describe(0, k));
      sums = l.assembly(wgmmaText(a, b, count, accumulates),
                        accumulatorConstraints(types, accumulates) +
                            (a ? ",l,l" : ",r,r,r,r,l"),
                        types, sums,
                        /*hasSideEffects=*/true);
    }
    results.append(sums);
  }
  NVVM::WgmmaGroupSyncAlignedOp::create(l);
  l.define(op, results);
}

void raddle::tile::lower(Lowering &l, WgmmaWaitOp op) {
  Values sums;
  for (Value tile : op.getAccumulators())
    sums.append(l.valuesOf(tile));
  Values ready = l.assembly(
      "wgmma.wait_group.sync.aligned " + Twine(op.getPending()) + ";",
      accumulatorConstraints(ValueRange(sums).getTypes(), /*tied=*/true),
      ValueRange(sums).getTypes(), sums, /*hasSideEffects=*/true);
  ArrayRef<Value> rest = ready;
  for (Value result : op.getResults()) {
    size_t count = Distribution(result.getType()).registers().size();
    l.define(result, rest.take_front(count));
    rest = rest.drop_front(count);
  }
}

void raddle::tile::lower(Lowering &l, FenceOp) {
  NVVM::FenceProxyOp::create(
      l, NVVM::ProxyKind::async_shared,
      NVVM::SharedSpaceAttr::get(l.getContext(),
                                 NVVM::SharedSpace::shared_cta));
}
