/* Uses the compiler's C API as a host in another language would. It writes an
 * artifact to the file that it is given. */

#include "raddle-c/Compiler.h"

#include "mlir-c/BuiltinAttributes.h"
#include "mlir-c/Pass.h"

#include <stdio.h>

static MlirStringRef text(const char *chars) {
  return mlirStringRefCreateFromCString(chars);
}

static void print(MlirStringRef piece, void *file) {
  fwrite(piece.data, 1, piece.length, file);
}

/* Builds an op on the arguments at `numbers`, and prints the type that it
 * infers. */
static void infer(MlirBlock body, const char *name, const char *numbers,
                  const char *attributes) {
  MlirContext context = mlirOperationGetContext(mlirBlockGetTerminator(body));
  MlirOperationState state =
      mlirOperationStateGet(text(name), mlirLocationUnknownGet(context));
  for (; *numbers; ++numbers) {
    MlirValue operand = mlirBlockGetArgument(body, *numbers - '0');
    mlirOperationStateAddOperands(&state, 1, &operand);
  }
  MlirAttribute all = mlirAttributeParseGet(context, text(attributes));
  for (intptr_t i = 0; i < mlirDictionaryAttrGetNumElements(all); ++i) {
    MlirNamedAttribute each = mlirDictionaryAttrGetElement(all, i);
    mlirOperationStateAddAttributes(&state, 1, &each);
  }
  mlirOperationStateEnableResultTypeInference(&state);
  MlirOperation op = mlirOperationCreate(&state);
  printf("%s:", name);
  if (mlirOperationIsNull(op)) {
    printf(" refused\n");
    return;
  }
  for (intptr_t i = 0; i < mlirOperationGetNumResults(op); ++i) {
    printf(" ");
    mlirTypePrint(mlirValueGetType(mlirOperationGetResult(op, i)), print,
                  stdout);
  }
  printf("\n");
  mlirOperationDestroy(op);
}

int main(int argc, char **argv) {
  MlirDialectHandle dialect = mlirGetDialectHandle__raddle__();
  MlirContext context = mlirContextCreate();
  mlirDialectHandleLoadDialect(dialect, context);
  printf("loaded: %d\n",
         mlirContextIsRegisteredOperation(context, text("raddle.sdpa")));

  MlirDialectRegistry registry = mlirDialectRegistryCreate();
  raddleRegisterDialects(registry);
  mlirContextAppendDialectRegistry(context, registry);
  mlirDialectRegistryDestroy(registry);
  MlirModule module = mlirModuleCreateParse(
      context,
      text("func.func @main(%x: tensor<?x8xf16>, %w: tensor<8x4xf16>, "
           "%heads: tensor<2x8x16xf16>) -> tensor<2x8x16xf16> {"
           "  %y = raddle.sdpa %heads, %heads, %heads : (tensor<2x8x16xf16>, "
           "tensor<2x8x16xf16>, tensor<2x8x16xf16>) -> tensor<2x8x16xf16>"
           "  return %y : tensor<2x8x16xf16> }"));
  MlirOperation root = mlirModuleGetOperation(module);
  MlirOperation function =
      mlirBlockGetFirstOperation(mlirModuleGetBody(module));
  MlirBlock body = mlirRegionGetFirstBlock(mlirOperationGetRegion(function, 0));

  infer(body, "raddle.matmul", "01", "{}");
  infer(body, "raddle.concat", "11", "{dim = 1}");
  infer(body, "raddle.quantize_fp8_rowwise", "0", "{}");
  infer(body, "raddle.reduce", "0", "{kind = 7 : i32, dims = array<i64: 1>}");
  infer(body, "raddle.window", "0", "{shape = array<i64: 3>}");
  infer(body, "raddle.sdpa", "222",
        "{operandSegmentSizes = array<i32: 1, 1, 1, 0, 0, 0>}");
  infer(body, "raddle.bmm", "01", "{}");
  infer(body, "raddle.matmul", "0", "{}");
  infer(body, "raddle.reduce", "0", "{}");
  infer(body, "raddle.sdpa", "222", "{}");

  int64_t flops = 0;
  raddleCountFlops(function, &flops, print, stdout);
  printf(" is %d\n", (int)flops);

  FILE *artifact = fopen(argv[argc - 1], "wb");
  if (!artifact)
    return 1;
  printf("unknown target: %d\n",
         raddleCompile(module, text("target=sm_1"), print, artifact).value);
  printf("unknown option: %d\n",
         raddleCompile(module, text("speed=9"), print, artifact).value);
  printf("compiled: %d\n",
         raddleCompile(module, text("target=sm_80"), print, artifact).value);
  fclose(artifact);

  raddleRegisterPasses();
  MlirPassManager passes = mlirPassManagerCreate(context);
  mlirOpPassManagerAddPipeline(
      mlirPassManagerGetAsOpPassManager(passes),
      text("raddle-count-flops,raddle-lower-to-nvvm{target=sm_89}"), print,
      stderr);
  mlirPassManagerRunOnOp(passes, root);
  mlirOperationPrint(root, print, stdout);
  mlirPassManagerDestroy(passes);
  mlirModuleDestroy(module);
  mlirContextDestroy(context);
}
