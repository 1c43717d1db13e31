#ifndef RADDLE_DIALECT_PLAN_PLANOPS_TD
#define RADDLE_DIALECT_PLAN_PLANOPS_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/BuiltinAttributeInterfaces.td"
include "mlir/IR/OpBase.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Plan_Dialect : Dialect {
  let name = "plan";
  let cppNamespace = "::raddle::plan";
  let summary = "The host side of a compiled function";
  let description = [{
    A plan describes what the host does on each call. It is straight-line code
    that consists of size arithmetic (`arith` ops on `index`), checks, buffers
    and guarded launches. An artifact stores the plan op for op. The module's
    `plan.target` attribute names the target.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect"];
  let useDefaultTypePrinterParser = 1;
  let extraClassDeclaration = [{
    static constexpr ::llvm::StringLiteral kTargetAttr = "plan.target";
    /// The alignment of weights, temporaries and counters.
    static constexpr int64_t kBufferAlignment = 256;
  }];
}

def Plan_BufferType : TypeDef<Plan_Dialect, "Buffer"> {
  let mnemonic = "buffer";
  let summary = "An address in device memory";
}

def Plan_TensorMapType : TypeDef<Plan_Dialect, "TensorMap"> {
  let mnemonic = "tensor_map";
  let summary = "The 128 bytes that describe a tensor to TMA";
}

def Plan_StridesAttr : Attr<CPred<"::llvm::isa<::mlir::StridedLayoutAttr>($_self)">, "strides"> {
  let storageType = "::mlir::StridedLayoutAttr";
  let returnType = storageType;
  let convertFromStorage = "$_self";
}

class Plan_Op<string mnemonic, list<Trait> traits = []>
    : Op<Plan_Dialect, mnemonic, traits>;

class Plan_BodyOp<string mnemonic, list<Trait> traits = []>
    : Plan_Op<mnemonic, !listconcat([HasParent<"FuncOp">], traits)>;

class Plan_BufferOp<string mnemonic> : Plan_BodyOp<mnemonic> {
  let results = (outs Plan_BufferType:$buffer);
}

def Plan_FuncOp : Plan_Op<"func", [IsolatedFromAbove, NoRegionArguments,
                                   NoTerminator, SingleBlock, Symbol]> {
  let summary = "The plan of one function";
  let description = [{
    The body declares the function's arguments in order, and its results in
    order.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$sym_name attr-dict-with-keyword $region";
}

def Plan_ArgumentOp : Plan_BufferOp<"argument"> {
  let summary = "Declares the next argument, with its promised alignment and strides";
  let description = [{
    `initial_value` is what the argument holds before the first call. With
    `takes_unsigned`, no op reads the argument's integers as signed.
  }];
  let arguments = (ins TypeAttrOf<AnyRankedTensor>:$tensor_type,
                       DefaultValuedAttr<I64Attr, "0">:$align,
                       OptionalAttr<Plan_StridesAttr>:$strides,
                       OptionalAttr<ElementsAttr>:$initial_value,
                       UnitAttr:$takes_unsigned, OptionalAttr<StrAttr>:$tensor_name);
  let assemblyFormat = "$tensor_type attr-dict";
}

def Plan_ResultOp : Plan_BufferOp<"result"> {
  let summary = "Declares the next result, with all its sizes";
  let description = [{
    With `in_place`, the result is written into the argument of that number.
  }];
  let arguments = (ins Variadic<Index>:$sizes, TypeAttr:$element,
                       DefaultValuedAttr<I64Attr, "0">:$align,
                       OptionalAttr<I64Attr>:$in_place,
                       OptionalAttr<StrAttr>:$tensor_name);
  let assemblyFormat = "$element `[` $sizes `]` attr-dict";
}

def Plan_WeightOp : Plan_BufferOp<"weight"> {
  let summary = "A constant that is loaded with the program";
  let arguments = (ins ElementsAttr:$value);
  let assemblyFormat = "attr-dict $value";
}

def Plan_TemporaryOp : Plan_BufferOp<"temporary"> {
  let summary = "A buffer that lives from the first launch that uses it to the last";
  let arguments = (ins Index:$bytes);
  let assemblyFormat = "$bytes attr-dict";
}

def Plan_WorkspaceOp : Plan_BufferOp<"workspace"> {
  let summary = "The bytes of the workspace from `offset` to `end`";
  let arguments = (ins Index:$offset, Index:$end);
  let assemblyFormat = "$offset `to` $end attr-dict";
}

def Plan_CountersOp : Plan_BufferOp<"counters"> {
  let summary = "A buffer of counters, which are zero before and after each launch";
  let arguments = (ins Index:$bytes);
  let assemblyFormat = "$bytes attr-dict";
}

def Plan_StatusOp : Plan_BufferOp<"status"> {
  let summary = "The status word, in which kernels report errors in the data";
  let assemblyFormat = "attr-dict";
}

def Plan_StatusCodeOp : Plan_BodyOp<"status_code"> {
  let summary = "The value of the status word that stands for `message`";
  let arguments = (ins StrAttr:$message);
  let results = (outs Index:$code);
  let assemblyFormat = "$message attr-dict";
}

def Plan_SizeOp : Plan_BodyOp<"size", [Pure]> {
  let summary = "The size or the stride of one dimension of an argument";
  let arguments = (ins Plan_BufferType:$argument, I64Attr:$dim, UnitAttr:$stride);
  let results = (outs Index:$size);
  let assemblyFormat = "$argument `[` $dim `]` attr-dict";
  let hasVerifier = 1;
}

def Plan_IsAlignedOp : Plan_BodyOp<"is_aligned", [Pure]> {
  let summary = "Whether an address is a multiple of `bytes`";
  let arguments = (ins Plan_BufferType:$buffer,
                       ConfinedAttr<I64Attr, [IntPowerOf2]>:$bytes);
  let results = (outs I1:$aligned);
  let assemblyFormat = "$buffer `,` $bytes attr-dict";
}

def Plan_TensorMapOp : Plan_BodyOp<"tensor_map", [AttrSizedOperandSegments, Pure]> {
  let summary = "Describes a buffer to TMA, with the box that one copy moves";
  let description = [{
    The dimensions are listed from the contiguous one outwards, and the first
    has no stride. `swizzle` is in bytes, and all other numbers count elements.
    A tensor map needs to be valid only if a launch that uses it runs. With
    `tf32`, loads round f32 elements to TF32.
  }];
  let arguments = (ins Plan_BufferType:$buffer, Index:$offset, Variadic<Index>:$sizes,
                       Variadic<Index>:$strides, DenseI64ArrayAttr:$box,
                       I64Attr:$swizzle, TypeAttr:$element, UnitAttr:$tf32);
  let results = (outs Plan_TensorMapType:$map);
  let assemblyFormat = [{
    $buffer `[` $offset `]` `sizes` `[` $sizes `]` `strides` `[` $strides `]`
    `box` $box `swizzle` $swizzle attr-dict `:` $element
  }];
  let hasVerifier = 1;
}

def Plan_CheckOp : Plan_BodyOp<"check"> {
  let summary = "Refuses the call, before any launch, unless `condition` holds";
  let description = [{
    The placeholders `{0}`, `{1}`, ... in the message stand for `values`.
  }];
  let arguments = (ins I1:$condition, StrAttr:$message, Variadic<Index>:$values);
  let assemblyFormat = "$condition `,` $message `(` $values `)` attr-dict";
}

def Plan_LaunchOp : Plan_BodyOp<"launch",
    [AttrSizedOperandSegments, DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Runs the kernel of a `gpu.module`, if the guard holds";
  let description = [{
    `blocks` is a multiple of `cluster`. With `resident`, the kernel is
    persistent: it does all its work with any number of clusters, and at most
    `resident` blocks should run on each SM. A `dependent` launch is a
    programmatic dependent launch. It may start before the previous launch has
    finished, because the kernel itself waits for that launch.
  }];
  let arguments = (ins FlatSymbolRefAttr:$kernel, Optional<I1>:$guard, Index:$blocks,
                       I64Attr:$shared_bytes,
                       Variadic<AnyTypeOf<[Plan_BufferType, Plan_TensorMapType,
                                           Index]>>:$arguments,
                       DefaultValuedAttr<ConfinedAttr<I64Attr, [IntPositive]>, "1">:$cluster,
                       DefaultValuedAttr<ConfinedAttr<I64Attr, [IntNonNegative]>, "0">:$resident,
                       UnitAttr:$dependent);
  let assemblyFormat = [{
    $kernel (`if` $guard^)? `blocks` $blocks `shared` $shared_bytes
    `(` $arguments `)` attr-dict `:` type($arguments)
  }];
}

#endif // RADDLE_DIALECT_PLAN_PLANOPS_TD
