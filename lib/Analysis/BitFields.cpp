#include "raddle/Analysis/BitFields.h"

#include "raddle/Analysis/Constants.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::arith;
using namespace raddle;

using Above = BitField::Above;

/// No way to unpack codes takes more ops, and a graph may be much deeper.
static constexpr int kMostOps = 64;

static int64_t widthOf(Value tensor) {
  return tensorType(tensor).getElementTypeBitWidth();
}

static bool fits(Interval range, int64_t bits, bool isSigned) {
  return isSigned ? llvm::isIntN(bits, range.lower) &&
                        llvm::isIntN(bits, range.upper)
                  : range.lower >= 0 && llvm::isUIntN(bits, range.upper);
}

void raddle::skipViews(SizeAnalysis &sizes, TensorElement &element,
                       IsInMemory isInMemory) {
  auto &[tensor, index] = element;
  while (!isInMemory(tensor) && isView(tensor.getDefiningOp())) {
    Operation *view = tensor.getDefiningOp();
    tensor = view->getOperand(0);
    index = operandIndex(sizes, view, tensor, index);
  }
}

namespace {

/// A bit field, of which the lowest `zeros` bits have been cleared.
struct Shifted : BitField {
  int64_t zeros = 0;
};

class Tracer {
public:
  Tracer(SizeAnalysis &sizes, IsInMemory isInMemory)
      : sizes(sizes), isInMemory(isInMemory) {}

  std::optional<Shifted> trace(const TensorElement &element);

private:
  Expr numberOf(TensorElement element);
  std::optional<int64_t> constantOf(Value tensor, const Exprs &index) {
    Expr number = numberOf({tensor, index});
    return number ? number.asConstant() : std::nullopt;
  }
  std::optional<TensorElement> sourceOf(Operation *op, const Exprs &index);
  std::optional<Shifted> apply(Operation *op, const Exprs &index);

  SizeAnalysis &sizes;
  IsInMemory isInMemory;
  int budget = 4 * kMostOps;
};

} // namespace

/// The element that `op` passes on, if that follows from the index alone.
std::optional<TensorElement> Tracer::sourceOf(Operation *op,
                                              const Exprs &index) {
  if (isView(op))
    return {
        {op->getOperand(0), operandIndex(sizes, op, op->getOperand(0), index)}};
  if (auto select = dyn_cast<SelectOp>(op);
      select && isTensor(select.getCondition()))
    if (std::optional<int64_t> condition =
            constantOf(select.getCondition(), index))
      return {{select->getOperand(*condition ? 1 : 2), index}};
  if (isa<ConcatOp>(op))
    for (OpOperand &input : op->getOpOperands())
      if (Exprs at = operandIndex(sizes, input, index);
          boundsWithin(sizes, input, at).empty())
        return {{input.get(), at}};
  auto gather = dyn_cast<GatherOp>(op);
  if (!gather)
    return std::nullopt;
  Exprs at = index;
  for (auto [dim, indices] :
       llvm::zip_equal(gather.getDims(), gather.getIndices())) {
    at[dim] = numberOf({indices, broadcastIndex(indices, index)});
    if (!at[dim] || !isWithin(at[dim], sizes.sizeOf(gather.getSource(), dim)))
      return std::nullopt;
  }
  return {{gather.getSource(), at}};
}

/// A signed integer that follows from constants and positions, or null.
Expr Tracer::numberOf(TensorElement element) {
  auto &[tensor, index] = element;
  ExprContext &exprs = sizes.context();
  Operation *op = tensor.getDefiningOp();
  if (!op || --budget < 0 || !tensorType(tensor).getElementType().isInteger())
    return {};
  TypedAttr known = uniformValueOf(tensor);
  if (!known && isa<ConstantOp>(op))
    if (auto position =
            linearize(exprs, index, sizes.sizesOf(tensor)).asConstant())
      known = elementAt(tensor, *position);
  if (known) {
    APInt bits = cast<IntegerAttr>(known).getValue();
    return bits.isSignedIntN(32) ? exprs.constant(bits.getSExtValue()) : Expr();
  }
  if (std::optional<TensorElement> source = sourceOf(op, index))
    return numberOf(*source);
  Expr number;
  if (auto iota = dyn_cast<IotaOp>(op)) {
    number = index[iota.getDim()];
  } else if (isPointwise(op) && llvm::all_of(op->getOperands(), isTensor)) {
    Expr a = numberOf({op->getOperand(0), index});
    Expr b =
        op->getNumOperands() == 2 ? numberOf({op->getOperand(1), index}) : a;
    if (!a || !b ||
        (isa<ExtUIOp, MinUIOp>(op) &&
         std::min(a.range().lower, b.range().lower) < 0))
      return {};
    number = TypeSwitch<Operation *, Expr>(op)
                 .Case<ExtSIOp, ExtUIOp, TruncIOp>([&](auto) { return a; })
                 .Case([&](AddIOp) { return a + b; })
                 .Case([&](SubIOp) { return a - b; })
                 .Case([&](MulIOp) { return a * b; })
                 .Case<MinSIOp, MinUIOp>([&](auto) { return min(a, b); })
                 .Case([&](CmpIOp compare) {
                   if (!a.asConstant() || !b.asConstant())
                     return Expr();
                   return exprs.constant(-1) * exprs.constant(applyCmpPredicate(
                                                   compare.getPredicate(),
                                                   APInt(64, *a.asConstant()),
                                                   APInt(64, *b.asConstant())));
                 })
                 .Default(Expr());
  }
  return number && fits(number.range(), std::min<int64_t>(widthOf(tensor), 32),
                        /*isSigned=*/true)
             ? number
             : Expr();
}

std::optional<Shifted> Tracer::apply(Operation *op, const Exprs &index) {
  if (!isa<ExtSIOp, ExtUIOp, TruncIOp, AndIOp, RemUIOp, ShLIOp, ShRSIOp,
           ShRUIOp, DivUIOp>(op))
    return std::nullopt;
  std::optional<Shifted> field = trace({op->getOperand(0), index});
  if (!field)
    return std::nullopt;
  int64_t bits = widthOf(op->getOperand(0));
  auto extend = [&](bool isSigned) {
    if (field->width == bits)
      field->above = isSigned ? Above::Sign : Above::Zeros;
    else if (!isSigned && field->above == Above::Sign)
      field->above = Above::Other;
  };
  if (op->getNumOperands() == 1) {
    if (!isa<TruncIOp>(op))
      extend(isa<ExtSIOp>(op));
    field->width = std::min(field->width, widthOf(op->getResult(0)));
    return field;
  }
  // A mask of the top bits is negative.
  auto uniform =
      dyn_cast_if_present<IntegerAttr>(uniformValueOf(op->getOperand(1)));
  std::optional<uint64_t> number = constantOf(op->getOperand(1), index);
  if (uniform)
    number = uniform.getValue().getZExtValue();
  if (!number || (isa<RemUIOp, DivUIOp>(op) && !llvm::isPowerOf2_64(*number)))
    return std::nullopt;
  if (isa<AndIOp, RemUIOp>(op)) {
    unsigned first = 0, count = 0;
    if (!llvm::isShiftedMask_64(*number - isa<RemUIOp>(op), first, count))
      return std::nullopt;
    field->zeros = std::max<int64_t>(field->zeros, first);
    if (first + count <= field->width || field->above == Above::Zeros)
      field->above = Above::Zeros;
    else
      field->above = Above::Other;
    field->width = std::min<int64_t>(field->width, first + count);
    return field;
  }
  if (isa<DivUIOp>(op))
    number = llvm::Log2_64(*number);
  if (std::cmp_greater_equal(*number, bits))
    return std::nullopt;
  int64_t down = static_cast<int64_t>(*number) * (isa<ShLIOp>(op) ? -1 : 1);
  if (down > 0)
    extend(isa<ShRSIOp>(op));
  field->low += down;
  field->width = std::min(field->width - down, bits);
  field->zeros = std::max<int64_t>(field->zeros - down, 0);
  return field->width > 0 ? field : std::nullopt;
}

std::optional<Shifted> Tracer::trace(const TensorElement &element) {
  const auto &[tensor, index] = element;
  if (isInMemory(tensor))
    return {{{accessOf(sizes, tensor, index), 0, widthOf(tensor)}}};
  if (--budget < 0)
    return std::nullopt;
  Operation *op = tensor.getDefiningOp();
  if (std::optional<TensorElement> source = sourceOf(op, index))
    return trace(*source);
  return apply(op, index);
}

std::optional<BitField> raddle::findBitField(SizeAnalysis &sizes,
                                             const TensorElement &element,
                                             IsInMemory isInMemory) {
  std::optional<Shifted> field = Tracer(sizes, isInMemory).trace(element);
  if (!field || field->zeros != 0)
    return std::nullopt;
  return static_cast<const BitField &>(*field);
}

static Interval rangeOf(Value tensor, bool isSigned, int &budget) {
  int64_t bits = widthOf(tensor);
  Interval whole;
  if (bits <= 32)
    whole = isSigned ? Interval{llvm::minIntN(bits), llvm::maxIntN(bits)}
                     : Interval{0, (int64_t{1} << bits) - 1};
  if (auto number = dyn_cast_if_present<IntegerAttr>(uniformValueOf(tensor));
      number && number.getValue().isSignedIntN(32) &&
      fits({number.getInt(), number.getInt()}, bits, isSigned))
    return {number.getInt(), number.getInt()};
  Operation *op = tensor.getDefiningOp();
  if (!op || --budget < 0)
    return whole;
  auto of = [&](unsigned operand, bool asSigned) {
    return rangeOf(op->getOperand(operand), asSigned, budget);
  };
  auto isSmall = [](Interval x) { return fits(x, 33, true); };
  Interval range = whole;
  if (isView(op) || isa<GatherOp, TruncIOp>(op)) {
    range = of(0, isSigned);
  } else if (isa<ExtSIOp, ExtUIOp>(op)) {
    range = of(0, isa<ExtSIOp>(op));
  } else if (isa<ConcatOp>(op)) {
    range = of(0, isSigned);
    for (unsigned operand : llvm::seq(1U, op->getNumOperands())) {
      Interval more = of(operand, isSigned);
      range = {std::min(range.lower, more.lower),
               std::max(range.upper, more.upper)};
    }
  } else if (isa<AndIOp>(op)) {
    if (Interval mask = of(1, false); mask.lower >= 0)
      range = {0, mask.upper};
  } else if (isa<AddIOp, SubIOp, ShRUIOp>(op)) {
    Interval a = of(0, isSigned && !isa<ShRUIOp>(op)), b = of(1, true);
    if (!isSmall(a) || !isSmall(b))
      return whole;
    if (isa<ShRUIOp>(op))
      range = {0, a.upper >> std::clamp<int64_t>(b.lower, 0, 32)};
    else
      range = isa<AddIOp>(op) ? Interval{a.lower + b.lower, a.upper + b.upper}
                              : Interval{a.lower - b.upper, a.upper - b.lower};
  }
  return isSmall(range) && fits(range, bits, isSigned) ? range : whole;
}

Interval raddle::rangeOfElements(Value tensor, bool isSigned) {
  int budget = kMostOps;
  return rangeOf(tensor, isSigned, budget);
}
