#include "KeyCodec.h"

#include "../PassDetail.h"

using namespace mlir;
using namespace mlir::arith;
using namespace raddle;

KeyCodec::KeyCodec(ImplicitLocOpBuilder &b, Type element, int64_t limit,
                   bool descending)
    : b(b), element(element), descending(descending) {
  unsigned width = element.getIntOrFloatBitWidth();
  word = b.getIntegerType(width);
  int64_t signBits = element.isFloat();
  bool isSmall = width + llvm::Log2_64_Ceil(limit) + signBits <= 32;
  key = b.getIntegerType(isSmall ? 32 : 64);
  shift = isSmall ? 32 - width : 32;
}

Value KeyCodec::like(Value tensor, int64_t number) const {
  return ConstantsLike{b, tensor}(tensorType(tensor).getElementType(), number);
}

Value KeyCodec::turn(Value ordinal) const {
  return descending ? XOrIOp::create(b, ordinal, like(ordinal, -1)) : ordinal;
}

Value KeyCodec::pack(Value input, Value labels) const {
  Value high =
      buildCast(b, turn(buildOrdinal(b, input, ConstantsLike{b, input})), key);
  Value low = buildShapeCast(b, buildCast(b, labels, key), high.getType());
  if (element.isFloat()) {
    Value bits = BitcastOp::create(b, tensorType(input).clone(word), input);
    Value isNegative =
        CmpIOp::create(b, CmpIPredicate::slt, bits, like(bits, 0));
    low = OrIOp::create(b, ShLIOp::create(b, low, like(low, 1)),
                        ExtUIOp::create(b, low.getType(), isNegative));
  }
  high = ShLIOp::create(b, high, like(high, shift));
  return OrIOp::create(b, high, low);
}

Sorted KeyCodec::unpack(Value keys) const {
  Value values =
      turn(buildCast(b, ShRSIOp::create(b, keys, like(keys, shift)), word));
  Value low = AndIOp::create(b, keys, like(keys, (int64_t{1} << shift) - 1));
  if (element.isFloat()) {
    Value sign = buildCast(b, low, word);
    sign =
        ShLIOp::create(b, sign, like(sign, word.getIntOrFloatBitWidth() - 1));
    values = OrIOp::create(b, math::AbsIOp::create(b, values), sign);
    values = BitcastOp::create(b, tensorType(values).clone(element), values);
    low = ShRUIOp::create(b, low, like(low, 1));
  }
  return {values, buildCast(b, low, b.getI64Type())};
}
