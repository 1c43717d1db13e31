// Tuning files are keyed by this: a change here orphans their entries.

#include "raddle/Scheduling/Candidates.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Transforms/RegionUtils.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/SHA256.h"

using namespace mlir;
using namespace raddle;

namespace {

/// Writes a kernel with values and dynamic sizes numbered as they appear.
class Spelling {
public:
  Spelling(KernelOp kernel, SizeAnalysis &sizes) : sizes(sizes) {
    out << stringifyFamily(kernel.getFamily());
    kernel.getRegion().walk([&](Operation *op) { add(op); });
  }

  std::string text;

private:
  void add(Operation *op) {
    out << "\n" << op->getName();
    for (NamedAttribute attribute : op->getAttrDictionary()) {
      // A kernel's best schedule does not depend on how exact its exponential
      // is.
      if (isa<math::ExpOp>(op) &&
          isa<arith::FastMathFlagsAttr>(attribute.getValue()))
        attribute.setValue(arith::FastMathFlagsAttr::get(
            op->getContext(), arith::FastMathFlags::none));
      // Stored fingerprints count only the operands that attention had then.
      if (auto sdpa = dyn_cast<SdpaOp>(op);
          sdpa && !sdpa.getEnds() &&
          attribute.getName() == sdpa.getOperandSegmentSizesAttrName())
        attribute.setValue(DenseI32ArrayAttr::get(
            op->getContext(), cast<DenseI32ArrayAttr>(attribute.getValue())
                                  .asArrayRef()
                                  .drop_back()));
      if (attribute.getName() != RaddleDialect::kFlopsAttr)
        add(attribute);
    }
    for (Value operand : op->getOperands())
      add(operand);
    for (Value result : op->getResults())
      add(result);
  }

  void add(NamedAttribute attribute) {
    auto elements = dyn_cast<ElementsAttr>(attribute.getValue());
    out << " " << attribute.getName();
    if (!elements || isa<SplatElementsAttr>(elements))
      out << attribute.getValue();
  }

  void add(Value value) {
    auto [known, isNew] = values.try_emplace(value, values.size());
    out << " %" << known->second;
    if (!isNew)
      return;
    out << value.getType();
    if (value.getType().isIndex())
      add(sizes.valueOf(value));
    if (!isa<RankedTensorType>(value.getType()))
      return;
    for (Expr size : sizes.sizesOf(value))
      add(size);
    for (Expr stride : sizes.stridesOf(value))
      add(stride);
  }

  void add(Expr size) {
    if (std::optional<int64_t> constant = size.asConstant()) {
      out << " " << *constant;
      return;
    }
    out << " ?" << exprs.try_emplace(size.id(), exprs.size()).first->second
        << " " << size.range().upper << " " << size.knownDivisor();
  }

  SizeAnalysis &sizes;
  llvm::raw_string_ostream out{text};
  DenseMap<Value, size_t> values;
  DenseMap<unsigned, size_t> exprs;
};

} // namespace

std::string raddle::fingerprintOf(KernelOp kernel, SizeAnalysis &sizes) {
  auto digest = llvm::SHA256::hash(
      llvm::arrayRefFromStringRef(Spelling(kernel, sizes).text));
  return llvm::toHex(ArrayRef(digest).take_front(8), /*LowerCase=*/true);
}

static std::string spellTensors(ValueRange values) {
  constexpr size_t kShown = 4;
  SmallVector<std::string> types;
  for (Value value : values) {
    std::string type;
    llvm::raw_string_ostream(type) << value.getType();
    if (StringRef inner = type; inner.consume_front("tensor<"))
      types.push_back(inner.drop_back().str());
  }
  if (types.size() > kShown) {
    types.resize(kShown);
    types.push_back("...");
  }
  return llvm::join(types, ", ");
}

std::string raddle::summaryOf(KernelOp kernel) {
  SetVector<Value> read;
  getUsedValuesDefinedAbove(kernel.getRegion(), read);
  return (stringifyFamily(kernel.getFamily()) + " (" +
          spellTensors(read.getArrayRef()) + ") -> " +
          spellTensors(kernel.getResults()))
      .str();
}
