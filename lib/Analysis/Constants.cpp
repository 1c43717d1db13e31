#include "raddle/Analysis/Constants.h"

#include "raddle/Analysis/IndexMaps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace raddle;

TypedAttr raddle::uniformValueOf(Value value) {
  value = stripViews(value);
  if (auto splat = value.getDefiningOp<tensor::SplatOp>())
    value = splat.getInput();
  if (SplatElementsAttr splat; matchPattern(value, m_Constant(&splat)))
    return dyn_cast<TypedAttr>(splat.getSplatValue<Attribute>());
  TypedAttr number;
  matchPattern(value, m_Constant(&number));
  return isa_and_present<IntegerAttr, FloatAttr>(number) ? number : nullptr;
}

std::optional<double> raddle::uniformFloatOf(Value tensor) {
  if (auto number = dyn_cast_if_present<FloatAttr>(uniformValueOf(tensor)))
    return number.getValueAsDouble();
  Operation *op = stripViews(tensor).getDefiningOp();
  std::optional<double> number =
      isa_and_present<arith::ExtFOp, arith::TruncFOp>(op)
          ? uniformFloatOf(op->getOperand(0))
          : std::nullopt;
  if (!number)
    return std::nullopt;
  auto type = cast<FloatType>(tensorType(tensor).getElementType());
  bool isInexact = false;
  APFloat(*number).convert(type.getFloatSemantics(),
                           APFloat::rmNearestTiesToEven, &isInexact);
  return isInexact ? std::nullopt : number;
}

ArrayRef<char> raddle::bytesOf(Value tensor) {
  auto type = dyn_cast<RankedTensorType>(tensor.getType());
  Attribute value;
  if (!type || !type.getElementType().isIntOrFloat() ||
      !matchPattern(tensor, m_Constant(&value)))
    return {};
  ArrayRef<char> bytes;
  if (auto resource = dyn_cast<DenseResourceElementsAttr>(value))
    bytes = resource.getData();
  else if (auto dense = dyn_cast<DenseElementsAttr>(value);
           dense && !dense.isSplat())
    // MLIR packs booleans into bits.
    bytes =
        type.getElementType().isInteger(1)
            ? DenseBoolArrayAttr::get(type.getContext(),
                                      llvm::to_vector(dense.getValues<bool>()))
                  .getRawData()
            : dense.getRawData();
  uint64_t needed = llvm::divideCeil(type.getElementTypeBitWidth(), 8);
  for (int64_t size : type.getShape())
    needed = llvm::SaturatingMultiply<uint64_t>(needed, size);
  return bytes.size() == needed ? bytes : ArrayRef<char>();
}

TypedAttr raddle::elementAt(Value tensor, int64_t position) {
  if (DenseElementsAttr dense; matchPattern(tensor, m_Constant(&dense)))
    return dyn_cast<TypedAttr>(dense.getValues<Attribute>()[position]);
  ArrayRef<char> bytes = bytesOf(tensor);
  if (bytes.empty())
    return nullptr;
  Type element = tensorType(tensor).getElementType();
  unsigned width = llvm::divideCeil(element.getIntOrFloatBitWidth(), 8);
  APInt bits(8 * width, 0);
  llvm::LoadIntFromMemory(
      bits, reinterpret_cast<const uint8_t *>(&bytes[position * width]), width);
  if (auto real = dyn_cast<FloatType>(element))
    return FloatAttr::get(
        real, APFloat(real.getFloatSemantics(), bits.trunc(real.getWidth())));
  return IntegerAttr::get(element, bits.trunc(element.getIntOrFloatBitWidth()));
}

Value raddle::buildConstant(ImplicitLocOpBuilder &b, RankedTensorType type,
                            ArrayRef<char> bytes) {
  constexpr size_t kLargeBytes = 1 << 20;
  TypedAttr value;
  if (bytes.size() > kLargeBytes)
    value = DenseResourceElementsAttr::get(
        type, "weight",
        HeapAsmResourceBlob::allocateAndCopyWithAlign(bytes, alignof(int64_t)));
  else if (type.getElementType().isInteger(1))
    value = DenseElementsAttr::get(type, llvm::to_vector_of<bool>(bytes));
  else
    value = DenseElementsAttr::getFromRawBuffer(type, bytes);
  return arith::ConstantOp::create(b, value);
}
