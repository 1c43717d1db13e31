// Prints the host allocations of three calls of the artifact it is given, whose
// argument and result are tensor<?xCOLSxi8>. COLS comes second.

#include "raddle-c/Runtime.h"

#include <cstdio>
#include <cstdlib>
#include <initializer_list>
#include <new>

static int allocations = 0;

void *operator new(size_t bytes) {
  ++allocations;
  return std::malloc(bytes);
}
void operator delete(void *memory) noexcept { std::free(memory); }
void operator delete(void *memory, size_t) noexcept { std::free(memory); }

int main(int argc, char **argv) {
  RaddleProgram *program = raddleProgramLoad(argv[1], RaddleDeviceCuda, 0);
  RaddleContext *context = raddleContextCreate(program, nullptr);
  int64_t cols = std::strtol(argv[2], nullptr, 10);
  for (int64_t rows : {100, 100, 7}) {
    RaddleTensor x = {RaddleI8, 2, {rows, cols}, 0x1000};
    RaddleTensor y = {RaddleI8, 2, {rows, cols}, 0x2000};
    allocations = 0;
    if (!raddleContextCall(context, {}, &x, 1, &y, 1)) {
      std::puts(raddleGetLastError());
      return EXIT_FAILURE;
    }
    std::printf("%d\n", allocations);
  }
}
