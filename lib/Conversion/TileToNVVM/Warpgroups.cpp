// Hopper's asynchronous products. NVVM's wgmma and its wait carry no values
// that LLVM would keep in order, so both are written as instructions.

#include "Lowering.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::tile;

using Values = ScalarBuilder::Values;

/// The constraints of `count` f32 results, each tied to an operand if `tied`.
static std::string accumulatorConstraints(size_t count, bool tied) {
  SmallVector<std::string> constraints(count, "=f");
  for (size_t number : llvm::seq(tied ? count : 0))
    constraints.push_back(std::to_string(number));
  return llvm::join(constraints, ",");
}

/// How many bytes into `type` the element at `point` lies, before the swizzle.
static int64_t unswizzledOffset(SharedType type, Point point) {
  int64_t lines = type.getShape()[1 - type.getAxis()];
  int64_t byte = point[type.getAxis()] * bytesOf(type.getElement());
  return (byte / kWgmmaPanelBytes * lines + point[1 - type.getAxis()]) *
             kWgmmaPanelBytes +
         byte % kWgmmaPanelBytes;
}

/// The matrix descriptor of the part of `shared` at `point`, moved by `bytes`.
static Value describeMatrix(Lowering &l, Value shared, Point point,
                            Value bytes) {
  auto type = cast<SharedType>(shared.getType());
  Register base = l.registersOf(shared).front();
  if (base.value)
    bytes = l.add(bytes, l.resize(base.value, l.getI32Type(), false));
  Value start =
      l.pure<LLVM::PtrToIntOp>(l.getI32Type(), l.sharedAddress(bytes, 0));
  // A descriptor counts in 16 bytes: the start, the distance between panels,
  // and that between groups of eight lines.
  constexpr int64_t kUnit = 16;
  constexpr int64_t kSwizzle128 = int64_t{1} << 62;
  int64_t panel = type.getShape()[1 - type.getAxis()] * kWgmmaPanelBytes;
  int64_t fields = (base.offset + unswizzledOffset(type, point)) / kUnit |
                   panel / kUnit << 16 | 8 * kWgmmaPanelBytes / kUnit << 32 |
                   kSwizzle128;
  return l.with<LLVM::AddOp>(
      l.resize(l.bits(start, llvm::Log2_64(kUnit), 1 << 14), l.getI64Type(),
               false),
      fields);
}

static std::string wgmmaText(WgmmaOp op, size_t registers, bool accumulates) {
  SharedType lhs = op.getLhs().getType();
  SharedType rhs = op.getRhs().getType();
  auto nameOf = [](SharedType type) {
    Type element = type.getElement();
    if (element.isFloat(8))
      return isa<Float8E5M2Type>(element) ? "e5m2" : "e4m3";
    return element.isF16() ? "f16" : "bf16";
  };
  auto sums = llvm::map_range(llvm::seq(registers), [](size_t number) {
    return "$" + std::to_string(number);
  });
  size_t descriptors = accumulates ? 2 * registers : registers;
  std::string text =
      llvm::formatv("wgmma.mma_async.sync.aligned.m64n{0}k{1}.f32.{2}.{3} {4}, "
                    "${5}, ${6}, {7}, 1, 1",
                    rhs.getCols(), mmaDepth(lhs.getElement()), nameOf(lhs),
                    nameOf(rhs), "{" + llvm::join(sums, ", ") + "}",
                    descriptors, descriptors + 1, accumulates ? 1 : 0);
  if (!lhs.getElement().isFloat(8))
    text += llvm::formatv(", {0}, {1}", lhs.getAxis() == kRows ? 1 : 0,
                          rhs.getAxis() == kCols ? 1 : 0);
  return text + ";";
}

void raddle::tile::lower(Lowering &l, WgmmaOp op) {
  SharedType lhs = op.getLhs().getType();
  Distribution distribution(op.getType());
  constexpr int64_t kGroupRows = kWarpgroup * kMmaGranule[kRows];
  Value groupRow = l.with<LLVM::AndOp>(
      l.originOf(distribution, kRows, kWarpSize), -kGroupRows);
  Value groupBytes =
      l.scale(groupRow, unswizzledOffset(lhs, {kGroupRows, 0}) / kGroupRows);
  Values earlier =
      op.getAccumulator() ? l.valuesOf(op.getAccumulator()) : Values();
  size_t count = op.getRhs().getType().getCols() / 2;

  NVVM::WgmmaFenceAlignedOp::create(l);
  Values results;
  while (results.size() < distribution.registers().size()) {
    int64_t row = distribution.registers()[results.size()][kRows];
    Values sums;
    if (!earlier.empty())
      llvm::append_range(sums, ArrayRef(earlier).slice(results.size(), count));
    for (int64_t k = 0; k < lhs.getCols(); k += mmaDepth(lhs.getElement())) {
      bool accumulates = !sums.empty();
      sums.push_back(describeMatrix(l, op.getLhs(), {row, k}, groupBytes));
      sums.push_back(describeMatrix(l, op.getRhs(), {k, 0}, {}));
      sums = l.assembly(wgmmaText(op, count, accumulates),
                        accumulatorConstraints(count, accumulates) + ",l,l",
                        SmallVector<Type>(count, l.getF32Type()), sums,
                        /*hasSideEffects=*/true);
    }
    results.append(sums);
  }
  NVVM::WgmmaGroupSyncAlignedOp::create(l);
  l.define(op, results);
}

void raddle::tile::lower(Lowering &l, WgmmaWaitOp op) {
  Values sums;
  for (Value tile : op.getSums())
    sums.append(l.valuesOf(tile));
  Values ready = l.assembly(
      "wgmma.wait_group.sync.aligned " + Twine(op.getPending()) + ";",
      accumulatorConstraints(sums.size(), /*tied=*/true),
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
