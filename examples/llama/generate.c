/* Generates tokens from the artifact that export.py writes. */

#include "raddle-c/Runtime.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* Both functions take the tokens and then the tensors of the cache. They give
 * the next token, and then the cache again, which they update in place. */
typedef struct Model {
  RaddleProgram *program;
  RaddleContext *context;
  RaddleFunction prefill, decode;
  size_t numTensors;
  RaddleTensor *arguments, *results;
  RaddleMemory **argumentMemory, *next;
} Model;

static void fail(const char *message) {
  fprintf(stderr, "generate: error: %s\n", message);
  exit(EXIT_FAILURE);
}

static void require(bool succeeded) {
  if (!succeeded)
    fail(raddleGetLastError());
}

static void *hostZeros(size_t count, size_t size) {
  void *memory = calloc(count, size);
  if (!memory)
    fail("out of memory");
  return memory;
}

/* Gives `tensor` device memory for `count` tokens. */
static RaddleMemory *allocate(RaddleProgram *program, RaddleTensor *tensor,
                              size_t count) {
  RaddleMemory *memory = raddleMemoryAllocate(program, count * sizeof(int64_t));
  require(memory != NULL);
  tensor->address = raddleMemoryGetAddress(memory);
  return memory;
}

static Model load(const char *path, size_t promptLength) {
  Model m = {raddleProgramLoad(path, RaddleDeviceAuto, RaddleAnyDevice)};
  require(m.program != NULL);
  m.context = raddleContextCreate(m.program, NULL);
  require(m.context != NULL);
  require(raddleProgramFindFunction(m.program, "prefill", &m.prefill));
  require(raddleProgramFindFunction(m.program, "decode", &m.decode));

  m.numTensors = m.decode.numArguments;
  m.arguments = hostZeros(m.numTensors, sizeof(RaddleTensor));
  m.results = hostZeros(m.numTensors, sizeof(RaddleTensor));
  m.argumentMemory = (RaddleMemory **)hostZeros(m.numTensors, sizeof(void *));
  require(raddleProgramGetArgument(m.program, m.decode, 0, &m.arguments[0]));
  m.argumentMemory[0] = allocate(m.program, &m.arguments[0], promptLength);
  /* The artifact knows what an empty cache holds. */
  for (size_t i = 1; i < m.numTensors; ++i) {
    m.argumentMemory[i] =
        raddleMemoryAllocateState(m.program, m.decode, i, &m.arguments[i]);
    require(m.argumentMemory[i] != NULL);
  }

  require(raddleProgramInferResults(m.program, m.decode, m.arguments,
                                    m.numTensors, m.results, m.numTensors));
  m.next = allocate(m.program, &m.results[0], 1);
  for (size_t i = 1; i < m.numTensors; ++i)
    m.results[i].address = m.arguments[i].address;
  return m;
}

static int64_t step(Model *m, const int64_t *tokens, size_t length) {
  RaddleFunction function = length > 1 ? m->prefill : m->decode;
  m->arguments[0].shape[1] = (int64_t)length;
  require(raddleMemoryUpload(m->argumentMemory[0], 0, tokens,
                             length * sizeof(int64_t)));
  require(raddleContextCall(m->context, function, m->arguments, m->numTensors,
                            m->results, m->numTensors));
  require(raddleContextSynchronize(m->context));
  int64_t next;
  require(raddleMemoryDownload(m->next, 0, &next, sizeof(next)));
  return next;
}

static void unload(Model *m) {
  raddleContextDestroy(m->context);
  for (size_t i = 0; i < m->numTensors; ++i)
    raddleMemoryDestroy(m->argumentMemory[i]);
  raddleMemoryDestroy(m->next);
  raddleProgramDestroy(m->program);
  free((void *)m->argumentMemory);
  free(m->arguments);
  free(m->results);
}

static int64_t parse(const char *text) {
  char *end;
  errno = 0;
  int64_t number = strtoll(text, &end, 10);
  if (end == text || *end || errno || number < 0)
    fail("the count and the tokens must be whole numbers from 0 up");
  return number;
}

int main(int argc, char **argv) {
  if (argc < 4) {
    fprintf(stderr, "usage: generate LLAMA.rdl COUNT TOKEN...\n");
    return 2;
  }
  int64_t count = parse(argv[2]);
  size_t length = (size_t)argc - 3;
  int64_t *tokens = hostZeros(length, sizeof(int64_t));
  for (size_t i = 0; i < length; ++i)
    tokens[i] = parse(argv[3 + i]);

  Model model = load(argv[1], length);
  fprintf(stderr, "running on %s\n", raddleProgramGetDeviceName(model.program));
  for (int64_t i = 0; i < count; ++i) {
    tokens[0] = step(&model, tokens, i == 0 ? length : 1);
    printf("%" PRId64 "%c", tokens[0], i + 1 < count ? ' ' : '\n');
    fflush(stdout);
  }
  unload(&model);
  free(tokens);
  return EXIT_SUCCESS;
}
