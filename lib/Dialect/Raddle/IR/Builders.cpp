#include "raddle/Dialect/Raddle/IR/Builders.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace raddle;

MixedSizes raddle::buildSizes(ImplicitLocOpBuilder &b, Value tensor) {
  return tensor::getMixedSizes(b, b.getLoc(), tensor);
}

OpFoldResult raddle::buildProduct(ImplicitLocOpBuilder &b,
                                  ArrayRef<OpFoldResult> sizes) {
  int64_t factor = 1;
  Value product;
  for (OpFoldResult size : sizes) {
    if (auto value = dyn_cast<Value>(size))
      product = product ? arith::MulIOp::create(b, product, value) : value;
    else
      factor *= cast<IntegerAttr>(cast<Attribute>(size)).getInt();
  }
  if (!product)
    return b.getIndexAttr(factor);
  if (factor == 1)
    return product;
  Value constant = arith::ConstantIndexOp::create(b, factor);
  return arith::MulIOp::create(b, product, constant).getResult();
}

RankedTensorType raddle::typeOfSizes(ArrayRef<OpFoldResult> sizes, Type element,
                                     SmallVectorImpl<Value> &dynamicSizes) {
  SmallVector<int64_t> shape;
  dispatchIndexOpFoldResults(sizes, dynamicSizes, shape);
  return RankedTensorType::get(shape, element);
}

template <typename ViewOp>
static Value buildView(ImplicitLocOpBuilder &b, Value tensor,
                       ArrayRef<OpFoldResult> sizes) {
  SmallVector<Value> dynamicSizes;
  Type type =
      typeOfSizes(sizes, tensorType(tensor).getElementType(), dynamicSizes);
  if (type == tensor.getType() && dynamicSizes.empty())
    return tensor;
  return ViewOp::create(b, type, tensor, dynamicSizes);
}

Value raddle::buildReshape(ImplicitLocOpBuilder &b, Value tensor,
                           ArrayRef<OpFoldResult> sizes) {
  return buildView<ReshapeOp>(b, tensor, sizes);
}

Value raddle::buildBroadcast(ImplicitLocOpBuilder &b, Value tensor,
                             ArrayRef<OpFoldResult> sizes) {
  return buildView<BroadcastOp>(b, tensor, sizes);
}

Value raddle::buildBroadcastAlong(ImplicitLocOpBuilder &b, Value tensor,
                                  ArrayRef<int64_t> dims,
                                  ArrayRef<OpFoldResult> sizes) {
  MixedSizes kept(sizes);
  for (int64_t dim : dims)
    kept[dim] = b.getIndexAttr(1);
  return buildBroadcast(b, buildReshape(b, tensor, kept), sizes);
}

OpFoldResult raddle::buildCeilDiv(ImplicitLocOpBuilder &b, OpFoldResult size,
                                  OpFoldResult divisor) {
  auto valueOf = [&](OpFoldResult index) {
    return getValueOrCreateConstantIndexOp(b, b.getLoc(), index);
  };
  std::optional<int64_t> known = getConstantIntValue(divisor);
  if (known && *known <= 1)
    return size;
  if (std::optional<int64_t> dividend = getConstantIntValue(size);
      dividend && known)
    return b.getIndexAttr(llvm::divideCeilSigned(*dividend, *known));
  Value positive = valueOf(divisor);
  if (!known)
    positive = arith::MaxSIOp::create(b, positive, valueOf(b.getIndexAttr(1)));
  return arith::CeilDivUIOp::create(b, valueOf(size), positive).getResult();
}

OpFoldResult raddle::buildNumber(ImplicitLocOpBuilder &b, OpFoldResult size,
                                 Type element) {
  bool isFloat = isa<FloatType>(element);
  if (std::optional<int64_t> known = getConstantIntValue(size)) {
    if (isFloat)
      return b.getFloatAttr(element, static_cast<double>(*known));
    return b.getIntegerAttr(element, *known);
  }
  Value number = arith::IndexCastOp::create(
      b, isFloat ? b.getI64Type() : element, cast<Value>(size));
  return isFloat ? arith::SIToFPOp::create(b, element, number) : number;
}

Value raddle::buildSplat(ImplicitLocOpBuilder &b, OpFoldResult number,
                         ArrayRef<OpFoldResult> sizes) {
  auto value = dyn_cast<Value>(number);
  auto constant = value ? nullptr : cast<TypedAttr>(cast<Attribute>(number));
  SmallVector<Value> dynamicSizes;
  RankedTensorType type = typeOfSizes(
      sizes, value ? value.getType() : constant.getType(), dynamicSizes);
  if (constant && dynamicSizes.empty())
    return arith::ConstantOp::create(b, DenseElementsAttr::get(type, constant));
  if (constant)
    value = arith::ConstantOp::create(b, constant);
  return tensor::SplatOp::create(b, value, type, dynamicSizes);
}

Value raddle::buildLike(ImplicitLocOpBuilder &b, Value tensor, double number) {
  Type element = tensorType(tensor).getElementType();
  Attribute constant =
      element.isFloat()
          ? Attribute(b.getFloatAttr(element, number))
          : b.getIntegerAttr(element, static_cast<int64_t>(number));
  return buildSplat(b, constant, buildSizes(b, tensor));
}

Value raddle::buildPad(ImplicitLocOpBuilder &b, Value tensor,
                       ArrayRef<int64_t> low, ArrayRef<OpFoldResult> sizes,
                       TypedAttr fill) {
  SmallVector<Value> dynamicSizes;
  Type type = typeOfSizes(sizes, fill.getType(), dynamicSizes);
  return PadOp::create(b, type, tensor, dynamicSizes, fill,
                       b.getDenseI64ArrayAttr(low));
}

Value raddle::buildZeroPad(ImplicitLocOpBuilder &b, Value tensor,
                           ArrayRef<int64_t> low, ArrayRef<int64_t> high) {
  auto isZero = [](int64_t count) { return count == 0; };
  if (llvm::all_of(low, isZero) && llvm::all_of(high, isZero))
    return tensor;
  MixedSizes sizes = buildSizes(b, tensor);
  for (auto [size, before, after] : llvm::zip_equal(sizes, low, high)) {
    if (auto value = dyn_cast<Value>(size))
      size = b.createOrFold<arith::AddIOp>(
          value, arith::ConstantIndexOp::create(b, before + after));
    else
      size = b.getIndexAttr(cast<IntegerAttr>(cast<Attribute>(size)).getInt() +
                            before + after);
  }
  return buildPad(b, tensor, low, sizes,
                  b.getZeroAttr(tensorType(tensor).getElementType()));
}

Value raddle::buildSlice(ImplicitLocOpBuilder &b, Value tensor,
                         ArrayRef<int64_t> offsets,
                         ArrayRef<OpFoldResult> sizes) {
  SmallVector<Value> dynamicSizes;
  Type type =
      typeOfSizes(sizes, tensorType(tensor).getElementType(), dynamicSizes);
  return SliceOp::create(b, type, tensor, ValueRange(), dynamicSizes, offsets,
                         /*steps=*/nullptr);
}

Value raddle::buildIota(ImplicitLocOpBuilder &b, int64_t dim,
                        ArrayRef<OpFoldResult> sizes) {
  SmallVector<Value> dynamicSizes;
  Type type = typeOfSizes(sizes, b.getI64Type(), dynamicSizes);
  return IotaOp::create(b, type, dynamicSizes, dim);
}

Value raddle::buildReversed(ImplicitLocOpBuilder &b, Value tensor,
                            int64_t first) {
  RankedTensorType type = tensorType(tensor);
  auto dims = llvm::to_vector(llvm::seq(first, type.getRank()));
  auto indices = llvm::map_to_vector(dims, [&](int64_t dim) -> Value {
    MixedSizes line(type.getRank(), b.getIndexAttr(1));
    line[dim] = b.getIndexAttr(type.getDimSize(dim));
    Value last =
        buildSplat(b, b.getI64IntegerAttr(type.getDimSize(dim) - 1), line);
    return arith::SubIOp::create(b, last, buildIota(b, dim, line));
  });
  return GatherOp::create(b, type, tensor, indices, dims);
}

template <typename FloatOp, typename IntegerOp>
static Value buildEither(ImplicitLocOpBuilder &b, Value lhs, Value rhs) {
  if (getElementTypeOrSelf(lhs).isFloat())
    return FloatOp::create(b, lhs, rhs);
  return IntegerOp::create(b, lhs, rhs);
}

TypedAttr raddle::identityOf(ReduceKind kind, Type type) {
  using enum ReduceKind;
  bool least = kind == Max || kind == ArgMax || kind == Any;
  bool greatest = kind == Min || kind == ArgMin || kind == All;
  if (auto floatType = dyn_cast<FloatType>(type)) {
    const llvm::fltSemantics &format = floatType.getFloatSemantics();
    if (!least && !greatest)
      return FloatAttr::get(type, kind == Prod ? 1 : 0);
    return FloatAttr::get(type, APFloat::semanticsHasInf(format)
                                    ? APFloat::getInf(format, least)
                                    : APFloat::getLargest(format, least));
  }
  unsigned bits = type.getIntOrFloatBitWidth();
  if (bits == 1 || (!least && !greatest))
    return IntegerAttr::get(type, APInt(bits, greatest || kind == Prod));
  return IntegerAttr::get(type, least ? APInt::getSignedMinValue(bits)
                                      : APInt::getSignedMaxValue(bits));
}

Value raddle::buildCombined(ImplicitLocOpBuilder &b, ReduceKind kind, Value lhs,
                            Value rhs) {
  using namespace arith;
  if (kind == ReduceKind::Sum)
    return buildEither<AddFOp, AddIOp>(b, lhs, rhs);
  if (kind == ReduceKind::Prod)
    return buildEither<MulFOp, MulIOp>(b, lhs, rhs);
  if (kind == ReduceKind::Max)
    return buildEither<MaximumFOp, MaxSIOp>(b, lhs, rhs);
  return buildEither<MinimumFOp, MinSIOp>(b, lhs, rhs);
}

Value raddle::buildRandomBits(ImplicitLocOpBuilder &b, Value seed,
                              Value counter, ConstantBuilder constant) {
  using namespace arith;
  auto number = [&](uint64_t bits) {
    return constant(b.getI64Type(), static_cast<int64_t>(bits));
  };
  auto fold = [&](Value x, uint64_t shift) -> Value {
    return XOrIOp::create(b, x, ShRUIOp::create(b, x, number(shift)));
  };
  auto times = [&](Value x, uint64_t factor) -> Value {
    return MulIOp::create(b, x, number(factor));
  };
  auto mix = [&](Value x) {
    x = times(fold(x, 30), 0xBF58476D1CE4E5B9);
    return fold(times(fold(x, 27), 0x94D049BB133111EB), 31);
  };
  Value start = mix(seed);
  Value steps = AddIOp::create(b, counter, number(1));
  return mix(AddIOp::create(b, start, times(steps, 0x9E3779B97F4A7C15)));
}

Value raddle::buildOrdinal(ImplicitLocOpBuilder &b, Value numbers,
                           ConstantBuilder constant) {
  using namespace arith;
  auto element = dyn_cast<FloatType>(getElementTypeOrSelf(numbers));
  if (!element)
    return numbers;
  Type word = b.getIntegerType(element.getWidth());
  auto shaped = dyn_cast<ShapedType>(numbers.getType());
  Value bits =
      BitcastOp::create(b, shaped ? shaped.clone(word) : word, numbers);
  Value greatest = constant(word, llvm::maxIntN(element.getWidth()));
  Value magnitude = AndIOp::create(b, bits, greatest);
  Value zero = constant(word, 0);
  Value isNegative = CmpIOp::create(b, CmpIPredicate::slt, bits, zero);
  Value ordinal =
      SelectOp::create(b, isNegative, SubIOp::create(b, zero, magnitude), bits);
  APInt infinity =
      APFloat::getInf(element.getFloatSemantics()).bitcastToAPInt();
  Value isNan = CmpIOp::create(b, CmpIPredicate::sgt, magnitude,
                               constant(word, infinity.getSExtValue()));
  return SelectOp::create(b, isNan, greatest, ordinal);
}

Value raddle::buildFloatCast(ImplicitLocOpBuilder &b, Value tensor,
                             Type element) {
  RankedTensorType type = tensorType(tensor);
  if (type.getElementType() == element)
    return tensor;
  unsigned from = type.getElementTypeBitWidth();
  if (from < element.getIntOrFloatBitWidth())
    return arith::ExtFOp::create(b, type.clone(element), tensor);
  if (from == element.getIntOrFloatBitWidth())
    tensor = arith::ExtFOp::create(b, type.clone(b.getF32Type()), tensor);
  return arith::TruncFOp::create(b, type.clone(element), tensor);
}

Value raddle::buildCast(ImplicitLocOpBuilder &b, Value tensor, Type element) {
  RankedTensorType type = tensorType(tensor);
  if (element.isFloat() || type.getElementType() == element)
    return buildFloatCast(b, tensor, element);
  if (type.getElementTypeBitWidth() < element.getIntOrFloatBitWidth())
    return arith::ExtSIOp::create(b, type.clone(element), tensor);
  return arith::TruncIOp::create(b, type.clone(element), tensor);
}

Value raddle::buildShapeCast(ImplicitLocOpBuilder &b, Value tensor, Type type) {
  if (tensor.getType() == type)
    return tensor;
  return tensor::CastOp::create(b, type, tensor);
}

Value raddle::buildE2M1(ImplicitLocOpBuilder &b, Value bytes,
                        ConstantBuilder constant) {
  using namespace arith;
  Type i16 = b.getI16Type();
  auto as = [&](Type element) { return tensorType(bytes).clone(element); };
  Value code = ExtUIOp::create(b, as(i16), bytes);
  auto field = [&](int64_t mask, int64_t shift) -> Value {
    return ShLIOp::create(b, AndIOp::create(b, code, constant(i16, mask)),
                          constant(i16, shift));
  };
  // In an f16, the exponent's bias is greater by 14.
  Value small = BitcastOp::create(b, as(b.getF16Type()),
                                  OrIOp::create(b, field(7, 9), field(8, 12)));
  Value factor =
      SIToFPOp::create(b, as(b.getF32Type()), constant(i16, 1 << 14));
  return MulFOp::create(b, ExtFOp::create(b, factor.getType(), small), factor);
}

Value raddle::buildMxScale(ImplicitLocOpBuilder &b, Value scales,
                           ConstantBuilder constant) {
  using namespace arith;
  Type i16 = b.getI16Type();
  RankedTensorType type = tensorType(scales);
  if (!type.getElementType().isInteger())
    return math::AbsFOp::create(
        b, ExtFOp::create(b, type.clone(b.getBF16Type()), scales));
  // An exponent's place is the same in bf16 as in f32.
  Value wide = ExtUIOp::create(b, type.clone(i16), scales);
  Value bits = ShLIOp::create(b, wide, constant(i16, 7));
  // The top bit of the mantissa makes 2^-127 of the least, and NaN of the
  // greatest.
  Value isEnd = CmpIOp::create(b, CmpIPredicate::uge,
                               SubIOp::create(b, wide, constant(i16, 1)),
                               constant(i16, 254));
  bits = SelectOp::create(b, isEnd, OrIOp::create(b, bits, constant(i16, 0x40)),
                          bits);
  return BitcastOp::create(b, type.clone(b.getBF16Type()), bits);
}
