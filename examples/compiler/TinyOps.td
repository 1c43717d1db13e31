#ifndef TINY_OPS_TD
#define TINY_OPS_TD

include "mlir/IR/OpBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"
include "raddle/Analysis/FlopCountInterface.td"

def Tiny_Dialect : Dialect {
  let name = "tiny";
  let cppNamespace = "::tiny";
  let summary = "Layers on f32 activations of [batch, tokens, features]";
}

class Tiny_Tensor<int rank> : Type<
    And<[StaticShapeTensorOf<[F32]>.predicate, HasAnyRankOfPred<[rank]>]>,
    "static f32 tensor of rank " # rank, "::mlir::RankedTensorType">;

class Tiny_Op<string mnemonic, list<Trait> traits = []>
    : Op<Tiny_Dialect, mnemonic, !listconcat(traits,
         [Pure, DeclareOpInterfaceMethods<FlopCountOpInterface>])>;

class Tiny_LayerOp<string mnemonic>
    : Tiny_Op<mnemonic, [AllTypesMatch<["input", "result"]>]> {
  let results = (outs Tiny_Tensor<3>:$result);
}

def Tiny_LinearOp : Tiny_LayerOp<"linear"> {
  let summary = "`input` times the transpose of a square `weight`, in fp8";
  let arguments = (ins Tiny_Tensor<3>:$input, Tiny_Tensor<2>:$weight);
  let assemblyFormat = "operands attr-dict `:` type($input) `,` type($weight)";
  let hasVerifier = 1;
}

def Tiny_AttendOp : Tiny_LayerOp<"attend"> {
  let summary = "Causal attention of each sequence to itself";
  let arguments = (ins Tiny_Tensor<3>:$input);
  let assemblyFormat = "$input attr-dict `:` type($input)";
}

def Tiny_MixOp : Tiny_LayerOp<"mix"> {
  let summary = "Adds to each group of tokens its product with one of `blocks`";
  let arguments = (ins Tiny_Tensor<3>:$input, Tiny_Tensor<3>:$blocks);
  let assemblyFormat = "operands attr-dict `:` type($input) `,` type($blocks)";
  let hasVerifier = 1;
}

def Tiny_EnergyOp : Tiny_Op<"energy"> {
  let summary = "The sum of all squares";
  let arguments = (ins Tiny_Tensor<3>:$input);
  let results = (outs Tiny_Tensor<0>:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `->` type($result)";
}

#endif // TINY_OPS_TD
