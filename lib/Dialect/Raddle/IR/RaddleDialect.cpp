#include "raddle/Dialect/Raddle/IR/RaddleOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "mlir/Transforms/InliningUtils.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace raddle;

#include "raddle/Dialect/Raddle/IR/RaddleDialect.cpp.inc"
#include "raddle/Dialect/Raddle/IR/RaddleEnums.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "raddle/Dialect/Raddle/IR/RaddleAttrs.cpp.inc"

namespace {

struct InlineEverything : DialectInlinerInterface {
  using DialectInlinerInterface::DialectInlinerInterface;

  bool isLegalToInline(Operation *, Region *, bool, IRMapping &) const final {
    return true;
  }
  bool isLegalToInline(Region *, Region *, bool, IRMapping &) const final {
    return true;
  }
};

/// `all` with at least `count` groups of operands, of which the new are empty.
Attribute withOperandGroups(Attribute all, size_t count) {
  constexpr StringLiteral kSegments = "operandSegmentSizes";
  auto dictionary = dyn_cast<DictionaryAttr>(all);
  auto old =
      dictionary ? dictionary.getAs<DenseI32ArrayAttr>(kSegments) : nullptr;
  if (!old || old.asArrayRef().size() >= count)
    return all;
  SmallVector<int32_t> sizes(old.asArrayRef());
  sizes.resize(count);
  NamedAttrList padded(dictionary);
  padded.set(kSegments, DenseI32ArrayAttr::get(all.getContext(), sizes));
  return padded.getDictionary(all.getContext());
}

/// What is registered for `Op`. The generated code would drop a misspelt name
/// in the generic form's `<{...}>`, before any verifier could see it. It would
/// also refuse an op that was stored before it gained an optional operand.
template <typename Op>
struct WithCheckedProperties : Op {
  using Op::Op;

  static TypeID resolveTypeID() { return TypeID::get<Op>(); }

  static LogicalResult
  setPropertiesFromAttr(auto &properties, Attribute all,
                        function_ref<InFlightDiagnostic()> emitError) {
    if constexpr (requires { properties.operandSegmentSizes; })
      all = withOperandGroups(all, properties.operandSegmentSizes.size());
    if (failed(Op::setPropertiesFromAttr(properties, all, emitError)))
      return failure();
    for (NamedAttribute property : cast<DictionaryAttr>(all))
      if (!Op::getInherentAttr(all.getContext(), properties,
                               property.getName()))
        return emitError() << "there is no property " << property.getName();
    return success();
  }
};

template <typename... Ops>
void registerOps(Dialect &dialect) {
  (RegisteredOperationName::insert<WithCheckedProperties<Ops>>(dialect), ...);
}

} // namespace

void RaddleDialect::initialize() {
  registerOps<
#define GET_OP_LIST
#include "raddle/Dialect/Raddle/IR/RaddleOps.cpp.inc"
      >(*this);
  addAttributes<ScheduleAttr>();
  addInterfaces<InlineEverything>();
}

Operation *RaddleDialect::materializeConstant(OpBuilder &builder,
                                              Attribute value, Type type,
                                              Location loc) {
  return arith::ConstantOp::materialize(builder, value, type, loc);
}

LogicalResult RaddleDialect::verifyOperationAttribute(Operation *op,
                                                      NamedAttribute attr) {
  if (attr.getName() == kFlopsAttr || attr.getName() == kContiguousAttr ||
      (op->getDialect() != this &&
       llvm::is_contained(
           {kTf32Attr, kFastAccumAttr, kKeepdimAttr, kUniqueAttr},
           attr.getName().strref())))
    return success();
  if (attr.getName() == kBatchInvariantAttr)
    return isa<UnitAttr>(attr.getValue()) &&
                   isa<FunctionOpInterface, ModuleOp>(op)
               ? success()
               : op->emitOpError()
                     << attr.getName()
                     << " is a unit attribute of functions and modules";
  if (attr.getName() == kAlternativesAttr && isa<KernelOp>(op)) {
    auto list = dyn_cast<ArrayAttr>(attr.getValue());
    if (!list || !llvm::all_of(list, llvm::IsaPred<ScheduleAttr>))
      return op->emitOpError()
             << attr.getName() << " must be a list of schedules";
    return success();
  }
  if (attr.getName() != kScheduleAttr)
    return op->emitOpError() << "has the unknown attribute " << attr.getName();
  if (!isa<ScheduleAttr>(attr.getValue()))
    return op->emitOpError()
           << attr.getName() << " must be a #raddle.schedule, but is "
           << attr.getValue();
  return success();
}

static LogicalResult verifyAlignment(Operation *op, const Twine &owner,
                                     NamedAttribute attr) {
  if (attr.getName() != RaddleDialect::kAlignAttr)
    return op->emitOpError()
           << owner << " has the unknown attribute " << attr.getName();
  auto bytes = dyn_cast<IntegerAttr>(attr.getValue());
  if (!bytes || !bytes.getType().isSignlessInteger() ||
      !bytes.getValue().isPowerOf2() || bytes.getValue().ugt(256))
    return op->emitOpError()
           << attr.getName() << " of " << owner
           << " must be a power of two up to 256, but is " << attr.getValue();
  return success();
}

static LogicalResult verifyStrides(FunctionOpInterface function,
                                   unsigned argument, Attribute value) {
  Type type = function.getArgumentTypes()[argument];
  auto tensor = dyn_cast<RankedTensorType>(type);
  auto layout = dyn_cast<StridedLayoutAttr>(value);
  if (tensor && layout && layout.getOffset() == 0 &&
      std::ssize(layout.getStrides()) == tensor.getRank() &&
      llvm::all_of(layout.getStrides(), [](int64_t stride) {
        return stride >= 0 || ShapedType::isDynamic(stride);
      }))
    return success();
  return function.emitOpError()
         << "strides of argument " << argument
         << " must be a strided<[...]> with no offset and a stride from 0 for "
            "each dimension of "
         << type << ", but are " << value;
}

static LogicalResult verifyInitialValue(FunctionOpInterface function,
                                        unsigned argument, Attribute value) {
  auto error = [&] {
    return function.emitOpError()
           << "the initial value of argument " << argument;
  };
  Type type = function.getArgumentTypes()[argument];
  if (!isa<DenseIntOrFPElementsAttr, DenseResourceElementsAttr>(value))
    return error() << " must be dense<...> or dense_resource<...>";
  if (Type own = cast<ElementsAttr>(value).getType(); own != type)
    return error() << " must have its static type " << type << ", but has "
                   << own;
  if (function.getArgAttr(argument, RaddleDialect::kStridesAttr))
    return error() << " is dense, so the argument cannot have strides";
  return success();
}

static LogicalResult verifyInPlace(FunctionOpInterface function,
                                   unsigned result, Attribute value) {
  auto error = [&] {
    return function.emitOpError()
           << "result " << result << " cannot be written into argument "
           << value << ", ";
  };
  auto number = dyn_cast<IntegerAttr>(value);
  if (!number || !number.getType().isSignlessInteger(64) ||
      number.getValue().uge(function.getNumArguments()))
    return error() << "which must be an i64 below "
                   << function.getNumArguments();
  Type type = function.getArgumentTypes()[number.getInt()];
  if (type != function.getResultTypes()[result])
    return error() << "which has the other type " << type;

  // Only the last in-place result compares them all, which keeps this linear.
  auto homeOf = [&](unsigned other) {
    return function.getResultAttr(other, RaddleDialect::kInPlaceAttr);
  };
  if (llvm::any_of(llvm::seq(result + 1, function.getNumResults()), homeOf))
    return success();
  DenseMap<Attribute, unsigned> taken;
  for (result = 0; result < function.getNumResults(); ++result) {
    value = homeOf(result);
    if (!value)
      continue;
    if (auto [first, isNew] = taken.try_emplace(value, result); !isNew)
      return error() << "which takes result " << first->second;
  }
  return success();
}

/// `all` has the attributes of each argument, or of each result.
static LogicalResult verifyName(Operation *op, StringRef kind, unsigned number,
                                ArrayAttr all) {
  auto nameOf = [](Attribute one) {
    return cast<DictionaryAttr>(one).get(RaddleDialect::kNameAttr);
  };
  if (auto name = dyn_cast<StringAttr>(nameOf(all[number]));
      !name || name.empty() || name.getValue().contains('\0'))
    return op->emitOpError()
           << "the name of " << kind << " " << number
           << " must be a string that is not empty and has no zero byte";
  // Only the last name compares them all, which keeps this linear.
  if (llvm::any_of(all.getValue().drop_front(number + 1), nameOf))
    return success();
  DenseSet<Attribute> taken;
  for (Attribute name : llvm::map_range(all, nameOf))
    if (name && !taken.insert(name).second)
      return op->emitOpError()
             << "has two " << kind << "s with the name " << name;
  return success();
}

LogicalResult RaddleDialect::verifyRegionArgAttribute(Operation *op, unsigned,
                                                      unsigned argument,
                                                      NamedAttribute attr) {
  auto function = dyn_cast<FunctionOpInterface>(op);
  if (function && attr.getName() == kStridesAttr)
    return verifyStrides(function, argument, attr.getValue());
  if (function && attr.getName() == kInitialValueAttr)
    return verifyInitialValue(function, argument, attr.getValue());
  if (function && attr.getName() == kNameAttr)
    return verifyName(op, "argument", argument, function.getAllArgAttrs());
  return verifyAlignment(op, "argument " + Twine(argument), attr);
}

LogicalResult RaddleDialect::verifyRegionResultAttribute(Operation *op,
                                                         unsigned,
                                                         unsigned result,
                                                         NamedAttribute attr) {
  auto function = dyn_cast<FunctionOpInterface>(op);
  if (function && attr.getName() == kInPlaceAttr)
    return verifyInPlace(function, result, attr.getValue());
  if (function && attr.getName() == kNameAttr)
    return verifyName(op, "result", result, function.getAllResultAttrs());
  return verifyAlignment(op, "result " + Twine(result), attr);
}

LogicalResult ScheduleAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                   ArrayRef<int64_t> tile,
                                   ArrayRef<int64_t> warps, int64_t stages,
                                   bool, int64_t cluster, int64_t split, bool) {
  constexpr int64_t kLargest = 1 << 16;
  for (int64_t number : llvm::concat<const int64_t>(
           tile, warps, ArrayRef(stages), ArrayRef(cluster), ArrayRef(split)))
    if (number < 1 || number > kLargest)
      return emitError() << "a schedule's numbers must lie between 1 and "
                         << kLargest << ", but one is " << number;
  return success();
}
