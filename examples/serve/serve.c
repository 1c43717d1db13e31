/* Continuous batching over a paged cache, with the artifact that export_step.py
 * writes. Each line of the input is a request: the number of tokens to
 * generate, and then the prompt. Each answer is printed with the number of its
 * line. */

#include "raddle-c/Runtime.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The limits of one step. A longer prompt takes several steps. */
enum { MostTokens = 256, MostRequests = 64 };

typedef struct Request {
  int line;
  /* Of the `total` tokens, `known` are in `tokens` and `cached` in the cache.
   */
  int prompt, total, known, cached;
  int32_t *tokens, *pages;
} Request;

/* An argument that each step fills anew. */
typedef struct Input {
  RaddleTensor *tensor;
  RaddleMemory *memory;
  int32_t *host;
  size_t width;
} Input;

typedef struct Server {
  RaddleProgram *program;
  RaddleContext *context;
  RaddleFunction step;
  RaddleTensor *arguments, *results, *next;
  RaddleMemory **argumentMemory, *nextMemory;
  Input tokens, positions, slots, ends, lengths, table;
  int pageSize, numPages, numFree, numRunning;
  int32_t *freePages;
  Request running[MostRequests];
} Server;

static void fail(int line, const char *message) {
  if (line > 0)
    fprintf(stderr, "serve: error: line %d: %s\n", line, message);
  else
    fprintf(stderr, "serve: error: %s\n", message);
  exit(EXIT_FAILURE);
}

static void require(bool succeeded) {
  if (!succeeded)
    fail(0, raddleGetLastError());
}

static void *hostZeros(size_t count, size_t size) {
  void *memory = calloc(count, size);
  if (!memory)
    fail(0, "out of memory");
  return memory;
}

static RaddleMemory *allocate(Server *s, RaddleTensor *tensor, size_t bytes) {
  RaddleMemory *memory = raddleMemoryAllocate(s->program, bytes);
  require(memory != NULL);
  tensor->address = raddleMemoryGetAddress(memory);
  return memory;
}

static size_t findArgument(Server *s, const char *name) {
  size_t index;
  require(raddleProgramFindArgument(s->program, s->step, name, &index));
  return index;
}

static Input makeInput(Server *s, const char *name, size_t mostRows) {
  size_t index = findArgument(s, name);
  Input input = {&s->arguments[index]};
  require(raddleProgramGetArgument(s->program, s->step, index, input.tensor));
  input.tensor->shape[0] = 1;
  input.width = input.tensor->rank > 1 ? (size_t)input.tensor->shape[1] : 1;
  input.host = hostZeros(mostRows * input.width, sizeof(int32_t));
  input.memory = s->argumentMemory[index] =
      allocate(s, input.tensor, mostRows * input.width * sizeof(int32_t));
  return input;
}

static void load(Server *s, const char *path) {
  s->program = raddleProgramLoad(path, RaddleDeviceAuto, RaddleAnyDevice);
  require(s->program != NULL);
  s->context = raddleContextCreate(s->program, NULL);
  require(s->context != NULL);
  require(raddleProgramFindFunction(s->program, NULL, &s->step));
  size_t numArguments = s->step.numArguments, numResults = s->step.numResults;
  s->arguments = hostZeros(numArguments, sizeof(RaddleTensor));
  s->results = hostZeros(numResults, sizeof(RaddleTensor));
  s->argumentMemory = (RaddleMemory **)hostZeros(numArguments, sizeof(void *));

  s->tokens = makeInput(s, "tokens", MostTokens);
  s->positions = makeInput(s, "positions", MostTokens);
  s->slots = makeInput(s, "slots", MostTokens);
  s->ends = makeInput(s, "ends", MostRequests);
  s->lengths = makeInput(s, "lengths", MostRequests);
  s->table = makeInput(s, "table", MostRequests);
  /* The other arguments are the cache, and so are the results but one. */
  size_t next;
  require(raddleProgramFindResult(s->program, s->step, "next", &next));
  for (size_t i = 0; i < numResults; ++i) {
    if (i == next)
      continue;
    size_t home =
        findArgument(s, raddleProgramGetResultName(s->program, s->step, i));
    s->argumentMemory[home] = raddleMemoryAllocateState(
        s->program, s->step, home, &s->arguments[home]);
    require(s->argumentMemory[home] != NULL);
    s->results[i].address = s->arguments[home].address;
  }
  require(raddleProgramInferResults(s->program, s->step, s->arguments,
                                    numArguments, s->results, numResults));
  s->next = &s->results[next];
  s->nextMemory = allocate(s, s->next, MostRequests * sizeof(int64_t));

  const int64_t *pool = s->arguments[findArgument(s, "cache.0.keys")].shape;
  s->numPages = (int)pool[0];
  s->pageSize = (int)pool[1];
  s->freePages = hostZeros(s->numPages, sizeof(int32_t));
  for (; s->numFree < s->numPages; ++s->numFree)
    s->freePages[s->numFree] = s->numFree;
}

static void unload(Server *s) {
  raddleContextDestroy(s->context);
  for (size_t i = 0; i < s->step.numArguments; ++i)
    raddleMemoryDestroy(s->argumentMemory[i]);
  raddleMemoryDestroy(s->nextMemory);
  raddleProgramDestroy(s->program);
  void *owned[] = {s->tokens.host,  s->positions.host,
                   s->slots.host,   s->ends.host,
                   s->lengths.host, s->table.host,
                   s->arguments,    s->results,
                   s->freePages,    (void *)s->argumentMemory};
  for (size_t i = 0; i < sizeof(owned) / sizeof(*owned); ++i)
    free(owned[i]);
}

static int pagesOf(const Server *s, const Request *r) {
  return (r->total + s->pageSize - 1) / s->pageSize;
}

/* Reads the next number of a line, or gives -1 at its end. */
static int parseNumber(char **text, int line) {
  *text += strspn(*text, " \t\r\n");
  if (!**text)
    return -1;
  char *start = *text;
  errno = 0;
  long number = strtol(start, text, 10);
  if (*text == start || errno || number < 0 || number > INT32_MAX)
    fail(line, "the count and the tokens must be whole numbers from 0 up");
  return (int)number;
}

/* Gives a request without tokens at the end of the input. */
static Request readRequest(const Server *s, int line) {
  Request r = {line};
  char *text = NULL;
  size_t room = 0;
  char *rest;
  int count = -1;
  while (count < 0 && getline(&text, &room, stdin) >= 0) {
    rest = text;
    count = parseNumber(&rest, ++r.line);
  }
  if (count >= 0) {
    int pages =
        (int)s->table.width < s->numPages ? (int)s->table.width : s->numPages;
    int most = pages * s->pageSize;
    r.tokens = hostZeros(most, sizeof(int32_t));
    for (int token; (token = parseNumber(&rest, r.line)) >= 0;) {
      if (r.prompt >= most - count)
        fail(r.line, "the request does not fit the context or the cache");
      r.tokens[r.prompt++] = token;
    }
    if (r.prompt == 0 || count == 0)
      fail(r.line, "a request needs a count from 1 up, and a prompt");
    r.known = r.prompt;
    r.total = r.prompt + count;
  }
  free(text);
  return r;
}

/* A request takes all its pages at once, so that it never has to wait for more.
 */
static bool admit(Server *s, Request r) {
  if (s->numRunning == MostRequests || pagesOf(s, &r) > s->numFree)
    return false;
  r.pages = hostZeros(s->table.width, sizeof(int32_t));
  for (int i = 0; i < pagesOf(s, &r); ++i)
    r.pages[i] = s->freePages[--s->numFree];
  s->running[s->numRunning++] = r;
  return true;
}

static void upload(Input *input, int rows) {
  input->tensor->shape[0] = rows;
  require(raddleMemoryUpload(input->memory, 0, input->host,
                             rows * input->width * sizeof(int32_t)));
}

/* Each running request gets one token or more, so prefill and decoding share a
 * batch. */
static void step(Server *s) {
  int packed = 0;
  for (int i = 0; i < s->numRunning; ++i) {
    Request *r = &s->running[i];
    int limit = MostTokens - (s->numRunning - 1 - i);
    for (; r->cached < r->known && packed < limit; ++r->cached, ++packed) {
      s->tokens.host[packed] = r->tokens[r->cached];
      s->positions.host[packed] = r->cached;
      s->slots.host[packed] = r->pages[r->cached / s->pageSize] * s->pageSize +
                              r->cached % s->pageSize;
    }
    s->ends.host[i] = packed;
    s->lengths.host[i] = r->cached;
    for (size_t page = 0; page < s->table.width; ++page)
      s->table.host[i * s->table.width + page] = r->pages[page];
  }
  upload(&s->tokens, packed);
  upload(&s->positions, packed);
  upload(&s->slots, packed);
  upload(&s->ends, s->numRunning);
  upload(&s->lengths, s->numRunning);
  upload(&s->table, s->numRunning);
  s->next->shape[0] = s->numRunning;
  require(raddleContextCall(s->context, s->step, s->arguments,
                            s->step.numArguments, s->results,
                            s->step.numResults));
  require(raddleContextSynchronize(s->context));

  int64_t next[MostRequests];
  require(raddleMemoryDownload(s->nextMemory, 0, next,
                               s->numRunning * sizeof(int64_t)));
  for (int i = 0; i < s->numRunning; ++i) {
    Request *r = &s->running[i];
    if (r->cached == r->known)
      r->tokens[r->known++] = (int32_t)next[i];
  }
}

/* Prints the answers that are complete, and frees their pages. */
static void retire(Server *s) {
  int kept = 0;
  for (int i = 0; i < s->numRunning; ++i) {
    Request r = s->running[i];
    if (r.known < r.total) {
      s->running[kept++] = r;
      continue;
    }
    printf("%d:", r.line);
    for (int position = r.prompt; position < r.total; ++position)
      printf(" %d", r.tokens[position]);
    printf("\n");
    fflush(stdout);
    for (int page = 0; page < pagesOf(s, &r); ++page)
      s->freePages[s->numFree++] = r.pages[page];
    free(r.tokens);
    free(r.pages);
  }
  s->numRunning = kept;
}

int main(int argc, char **argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: serve MODEL.rdl < REQUESTS\n");
    return 2;
  }
  Server server = {0};
  load(&server, argv[1]);
  fprintf(stderr, "running on %s\n",
          raddleProgramGetDeviceName(server.program));
  Request waiting = readRequest(&server, 0);
  while (waiting.tokens || server.numRunning > 0) {
    while (waiting.tokens && admit(&server, waiting))
      waiting = readRequest(&server, waiting.line);
    step(&server);
    retire(&server);
  }
  unload(&server);
  return EXIT_SUCCESS;
}
