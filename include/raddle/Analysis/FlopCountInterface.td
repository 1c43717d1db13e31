#ifndef RADDLE_ANALYSIS_FLOPCOUNTINTERFACE_TD
#define RADDLE_ANALYSIS_FLOPCOUNTINTERFACE_TD

include "mlir/IR/Interfaces.td"

def FlopCountOpInterface : OpInterface<"FlopCountOpInterface"> {
  let cppNamespace = "::raddle";
  let description = [{
    An op that knows how many floating-point operations it performs.
  }];
  let methods = [
    InterfaceMethod<[{
        2 for each multiply-add of a contraction, regions included, as an
        expression of `sizes`. Null if this instance cannot be counted.
      }],
      "::raddle::Expr", "countFlops",
      (ins "::raddle::SizeAnalysis &":$sizes,
           "const ::raddle::FlopOptions &":$options)>
  ];
}

#endif // RADDLE_ANALYSIS_FLOPCOUNTINTERFACE_TD
