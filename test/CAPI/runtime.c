/* Runs the artifact of runtime.mlir through the C API. */

#include "raddle-c/Runtime.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { columns = 8, maxRows = 100 };

static RaddleProgram *program;
static RaddleContext *context;
static RaddleFunction scale;

/* The argument, then the two results. */
typedef float Tensors[3][maxRows * columns];

static void require(bool condition, const char *what) {
  if (condition)
    return;
  fprintf(stderr, "failed: %s; last error: %s\n", what, raddleGetLastError());
  exit(EXIT_FAILURE);
}
#define REQUIRE(condition) require(condition, #condition)

static void prepare(int rows, RaddleTensor tensors[3], Tensors host) {
  REQUIRE(raddleProgramGetArgument(program, scale, 0, &tensors[0]));
  REQUIRE(tensors[0].type == RaddleF32 && tensors[0].shape[0] == -1);
  tensors[0].shape[0] = rows;
  REQUIRE(
      raddleProgramInferResults(program, scale, tensors, 1, tensors + 1, 2));
  REQUIRE(tensors[2].rank == 1 && tensors[2].shape[0] == rows);
  for (int i = 0; i < rows * columns; ++i) {
    host[0][i] = (float)(i % 37 - rows);
    host[1][i] = host[2][i] = 0.5f;
  }
}

static void call(const RaddleTensor tensors[3]) {
  REQUIRE(raddleContextCall(context, scale, tensors, 1, tensors + 1, 2));
  REQUIRE(raddleContextSynchronize(context));
}

static void checkResults(int rows, Tensors host) {
  for (int row = 0; row < rows; ++row) {
    float sum = 0;
    for (int column = 0; column < columns; ++column) {
      int i = row * columns + column;
      REQUIRE(host[1][i] == host[0][i] * (float)(column + 1));
      sum += host[1][i];
    }
    REQUIRE(host[2][row] == sum);
  }
}

/* Each tensor starts `shift` elements into its allocation. */
static void runOnDevice(int rows, int shift) {
  RaddleTensor tensors[3];
  Tensors host;
  prepare(rows, tensors, host);
  size_t offset = shift * sizeof(float), rowBytes = columns * sizeof(float);
  size_t bytes[3] = {rows * rowBytes, rows * rowBytes, rows * sizeof(float)};
  RaddleMemory *memory[3];
  for (int i = 0; i < 3; ++i) {
    memory[i] = raddleMemoryAllocate(program, offset + bytes[i]);
    REQUIRE(memory[i] && raddleMemoryGetAddress(memory[i]) % 256 == 0);
    REQUIRE(raddleMemoryUpload(memory[i], offset, host[i], bytes[i]));
    tensors[i].address = raddleMemoryGetAddress(memory[i]) + offset;
  }
  call(tensors);
  for (int i = 0; i < 3; ++i) {
    REQUIRE(raddleMemoryDownload(memory[i], offset, host[i], bytes[i]));
    raddleMemoryDestroy(memory[i]);
  }
  checkResults(rows, host);
  printf("%d rows, shifted by %d: right\n", rows, shift);
}

static void runInHostMemory(void) {
  RaddleTensor tensors[3];
  Tensors host;
  prepare(maxRows, tensors, host);
  RaddleMemory *memory = raddleMemoryMap(program, host, sizeof(host));
  REQUIRE(memory != NULL);
  for (int i = 0; i < 3; ++i)
    tensors[i].address = raddleMemoryGetAddress(memory) + i * sizeof(host[0]);
  call(tensors);
  raddleMemoryDestroy(memory);
  checkResults(maxRows, host);
  printf("in host memory: right\n");
}

static void checkNames(void) {
  size_t index = 9;
  REQUIRE(raddleProgramFindArgument(program, scale, "x", &index) && index == 0);
  REQUIRE(raddleProgramFindResult(program, scale, "sums", &index) &&
          index == 1);
  REQUIRE(!raddleProgramFindResult(program, scale, "x", &index));
  REQUIRE(!raddleProgramFindResult(program, scale, "", &index));
  REQUIRE(strcmp(raddleProgramGetArgumentName(program, scale, 0), "x") == 0);
  REQUIRE(strcmp(raddleProgramGetResultName(program, scale, 0), "") == 0);
  REQUIRE(raddleProgramGetResultName(program, scale, 2) == NULL);
}

int main(int argc, char **argv) {
  REQUIRE(argc == 2);
  program = raddleProgramLoad(argv[1], RaddleDeviceAuto, RaddleAnyDevice);
  REQUIRE(program != NULL);
  printf("device: %s\n", raddleProgramGetDeviceName(program));
  REQUIRE(raddleProgramFindFunction(program, "scale", &scale));
  REQUIRE(scale.numArguments == 1 && scale.numResults == 2);
  checkNames();
  context = raddleContextCreate(program, NULL);
  REQUIRE(context != NULL);

  runOnDevice(3, 0);
  runOnDevice(maxRows, 0);
  runOnDevice(maxRows, 1);
  runOnDevice(0, 0);
  runInHostMemory();

  RaddleTensor tensors[3] = {{RaddleF32, 2, {3, 9}}};
  REQUIRE(!raddleContextCall(context, scale, tensors, 1, tensors + 1, 2));
  printf("refused: %s\n", raddleGetLastError());

  raddleProgramDestroy(program);
  raddleContextDestroy(context);
  return EXIT_SUCCESS;
}
