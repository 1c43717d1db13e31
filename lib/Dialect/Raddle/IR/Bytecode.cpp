// MLIR stores an op's attributes by their place in the alphabet, so a new one
// would make stored bytecode unreadable. An op that has gained one since
// release 0.1 writes a dictionary instead, in the first of those places.

#include "raddle/Dialect/Raddle/IR/RaddleOps.h"

#include "mlir/Bytecode/BytecodeImplementation.h"

using namespace mlir;
using namespace raddle;

/// `places` are those of release 0.1, and `segments` its groups of operands. At
/// most one of the attributes is `required`.
template <typename Op>
static LogicalResult read(DialectBytecodeReader &reader, OperationState &state,
                          ArrayRef<StringRef> places, size_t segments = 0,
                          StringRef required = "") {
  constexpr StringLiteral kSegments = "operandSegmentSizes";
  constexpr uint64_t kFirstWithSegmentsLast = 6;
  bool hasSegmentsLast = reader.getBytecodeVersion() >= kFirstWithSegmentsLast;
  auto take = [&](Attribute dictionary) {
    // What is registered adds the groups of operands that the op has gained.
    return state.name.setOpPropertiesFromAttribute(
        state.name, &state.getOrAddProperties<typename Op::Properties>(),
        dictionary, [&] { return reader.emitError(); });
  };
  NamedAttrList attributes;
  for (StringRef name : places) {
    Attribute value;
    if (name == kSegments && hasSegmentsLast)
      continue;
    if (failed(name == required ? reader.readAttribute(value)
                                : reader.readOptionalAttribute(value)))
      return failure();
    if (isa_and_present<DictionaryAttr>(value))
      return take(value);
    if (value)
      attributes.append(name, value);
  }
  if (segments != 0 && hasSegmentsLast) {
    SmallVector<int32_t> sizes(segments);
    if (failed(reader.readSparseArray(MutableArrayRef(sizes))))
      return failure();
    attributes.append(kSegments,
                      DenseI32ArrayAttr::get(state.getContext(), sizes));
  }
  return take(attributes.getDictionary(state.getContext()));
}

static void write(DialectBytecodeWriter &writer, Operation *op) {
  Attribute dictionary = op->getPropertiesAsAttribute();
  writer.writeOptionalAttribute(
      dictionary ? dictionary : DictionaryAttr::get(op->getContext()));
}

LogicalResult SdpaOp::readProperties(DialectBytecodeReader &reader,
                                     OperationState &state) {
  return read<SdpaOp>(reader, state,
                      {"causal", "from_end", "nan_masked_rows", "offset",
                       "operandSegmentSizes", "scale", "tf32", "window"},
                      /*segments=*/6);
}

void SdpaOp::writeProperties(DialectBytecodeWriter &writer) {
  write(writer, *this);
}

LogicalResult AssumeOp::readProperties(DialectBytecodeReader &reader,
                                       OperationState &state) {
  return read<AssumeOp>(reader, state, {"max", "min", "multiple_of"});
}

void AssumeOp::writeProperties(DialectBytecodeWriter &writer) {
  write(writer, *this);
}

LogicalResult ScatterOp::readProperties(DialectBytecodeReader &reader,
                                        OperationState &state) {
  return read<ScatterOp>(
      reader, state,
      {"accumulate", "dims", "operandSegmentSizes", "unique", "wrap"},
      /*segments=*/4, /*required=*/"dims");
}

void ScatterOp::writeProperties(DialectBytecodeWriter &writer) {
  write(writer, *this);
}
