/* Runs the artifact of product.mlir and checks its numbers. */

#include "raddle-c/Runtime.h"

#include <stdio.h>
#include <stdlib.h>

enum { rows = 5, depth = 16, columns = 8 };

static void require(bool succeeded) {
  if (succeeded)
    return;
  fprintf(stderr, "error: %s\n", raddleGetLastError());
  exit(EXIT_FAILURE);
}

static RaddleMemory *allocate(const RaddleProgram *program, size_t bytes) {
  RaddleMemory *memory = raddleMemoryAllocate(program, bytes);
  require(memory != NULL);
  return memory;
}

static void multiply(const char *path, const float *x, const float *w,
                     float *y) {
  RaddleProgram *program =
      raddleProgramLoad(path, RaddleDeviceAuto, RaddleAnyDevice);
  require(program != NULL);
  printf("running on %s\n", raddleProgramGetDeviceName(program));
  RaddleFunction function;
  require(raddleProgramFindFunction(program, "main", &function));

  size_t xBytes = sizeof(float[rows][depth]);
  size_t wBytes = sizeof(float[depth][columns]);
  size_t yBytes = sizeof(float[rows][columns]);
  RaddleMemory *xMemory = allocate(program, xBytes);
  RaddleMemory *wMemory = allocate(program, wBytes);
  RaddleMemory *yMemory = allocate(program, yBytes);
  require(raddleMemoryUpload(xMemory, 0, x, xBytes));
  require(raddleMemoryUpload(wMemory, 0, w, wBytes));

  RaddleTensor arguments[] = {
      {RaddleF32, 2, {rows, depth}, raddleMemoryGetAddress(xMemory)},
      {RaddleF32, 2, {depth, columns}, raddleMemoryGetAddress(wMemory)}};
  RaddleTensor result = {
      RaddleF32, 2, {rows, columns}, raddleMemoryGetAddress(yMemory)};
  RaddleContext *context = raddleContextCreate(program, NULL);
  require(context != NULL);
  require(raddleContextCall(context, function, arguments, 2, &result, 1));
  require(raddleContextSynchronize(context));
  require(raddleMemoryDownload(yMemory, 0, y, yBytes));

  raddleContextDestroy(context);
  raddleMemoryDestroy(xMemory);
  raddleMemoryDestroy(wMemory);
  raddleMemoryDestroy(yMemory);
  raddleProgramDestroy(program);
}

int main(int argc, char **argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: run-artifact product.rdl\n");
    return EXIT_FAILURE;
  }
  /* Small integers, so that each sum is exact in any order. */
  float x[rows * depth], w[depth * columns], y[rows * columns];
  for (int i = 0; i < rows * depth; ++i)
    x[i] = (float)(i % 7 - 3);
  for (int i = 0; i < depth * columns; ++i)
    w[i] = (float)(i % 11 - 5);
  multiply(argv[1], x, w, y);

  for (int i = 0; i < rows * columns; ++i) {
    float expected = 0;
    for (int k = 0; k < depth; ++k)
      expected += x[i / columns * depth + k] * w[k * columns + i % columns];
    if (y[i] != expected) {
      fprintf(stderr, "error: element %d is %g, not %g\n", i, y[i], expected);
      return EXIT_FAILURE;
    }
  }
  printf("all %d elements are right\n", rows * columns);
  return EXIT_SUCCESS;
}
