/* Loads and runs a Raddle artifact. Link libraddle_runtime, which needs neither
 * MLIR nor the CUDA toolkit.
 *
 * A function that returns `bool` returns false on failure, and one that returns
 * a handle returns null; `raddleGetLastError` then gives the cause. Handles may
 * be destroyed in any order, and destroying null does nothing. */

#ifndef RADDLE_C_RUNTIME_H
#define RADDLE_C_RUNTIME_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* An artifact on a device. It never changes, so threads may share it. */
typedef struct RaddleProgram RaddleProgram;
/* The workspace of the calls on one stream, for one thread at a time. */
typedef struct RaddleContext RaddleContext;
/* Memory that a program's kernels can address. */
typedef struct RaddleMemory RaddleMemory;

typedef enum RaddleDeviceKind {
  RaddleDeviceAuto, /* A GPU if one can run the program, else the simulator. */
  RaddleDeviceCuda,
  RaddleDeviceSimulator
} RaddleDeviceKind;

typedef enum RaddleElementType {
  RaddleI1, /* One byte, which is 0 or 1. */
  RaddleI8,
  RaddleI16,
  RaddleI32,
  RaddleI64,
  RaddleF8E4M3FN,
  RaddleF8E5M2,
  RaddleF16,
  RaddleBF16,
  RaddleF32
} RaddleElementType;

enum { RaddleMaxRank = 16, RaddleAnyDevice = -1 };

/* A tensor, which is dense and row-major unless a call gives its strides. */
typedef struct RaddleTensor {
  RaddleElementType type;
  size_t rank;
  int64_t shape[RaddleMaxRank];
  /* A device address. It is not used if the tensor is empty. */
  uint64_t address;
} RaddleTensor;

typedef struct RaddleFunction {
  size_t index;
  size_t numArguments;
  size_t numResults;
} RaddleFunction;

/* The message of this thread's last failure, valid until its next one. */
const char *raddleGetLastError(void);

/* `device` is the driver's number for it, or `RaddleAnyDevice`. */
RaddleProgram *raddleProgramLoad(const char *path, RaddleDeviceKind kind,
                                 int device);
void raddleProgramDestroy(RaddleProgram *program);

const char *raddleProgramGetDeviceName(const RaddleProgram *program);

/* A null `name` finds the program's only function. */
bool raddleProgramFindFunction(const RaddleProgram *program, const char *name,
                               RaddleFunction *function);

/* The name of an argument or a result, which is empty if it has none, and valid
 * as long as the program. An index out of range gives null. */
const char *raddleProgramGetArgumentName(const RaddleProgram *program,
                                         RaddleFunction function, size_t index);
const char *raddleProgramGetResultName(const RaddleProgram *program,
                                       RaddleFunction function, size_t index);

/* Gives the position of the argument or the result that has this name. */
bool raddleProgramFindArgument(const RaddleProgram *program,
                               RaddleFunction function, const char *name,
                               size_t *index);
bool raddleProgramFindResult(const RaddleProgram *program,
                             RaddleFunction function, const char *name,
                             size_t *index);

/* Gives an argument's type and shape, with -1 for each dynamic size. */
bool raddleProgramGetArgument(const RaddleProgram *program,
                              RaddleFunction function, size_t index,
                              RaddleTensor *argument);

/* Gives an argument's strides in elements, one for each dimension, with -1 for
 * each that depends on the call. */
bool raddleProgramGetStrides(const RaddleProgram *program,
                             RaddleFunction function, size_t index,
                             int64_t strides[RaddleMaxRank]);

/* Gives the argument that a result is written into, or -1 if there is none. A
 * call must give such a result the address of that argument. */
bool raddleProgramGetInPlace(const RaddleProgram *program,
                             RaddleFunction function, size_t result,
                             int64_t *argument);

/* Gives the size of an argument's initial value, which is what a state such as
 * a cache holds before the first call, or -1 if it has none. */
bool raddleProgramGetInitialValueSize(const RaddleProgram *program,
                                      RaddleFunction function, size_t index,
                                      int64_t *bytes);

/* Writes that value, dense and row-major, to host memory of that size. */
bool raddleProgramGetInitialValue(const RaddleProgram *program,
                                  RaddleFunction function, size_t index,
                                  void *destination, size_t bytes);

/* Checks the arguments' types and shapes, and sets those of the results. It
 * neither reads nor changes an address. */
bool raddleProgramInferResults(const RaddleProgram *program,
                               RaddleFunction function,
                               const RaddleTensor *arguments,
                               size_t numArguments, RaddleTensor *results,
                               size_t numResults);

/* `stream` is a CUstream of the device's primary context, or null for the
 * default stream. It must outlive the context. */
RaddleContext *raddleContextCreate(const RaddleProgram *program, void *stream);
/* Waits for the stream first. Bad data that no call has failed with goes to
 * standard error and becomes the last error, as when its program is destroyed.
 */
void raddleContextDestroy(RaddleContext *context);

/* Enqueues a call, which can be captured in a CUDA graph. It waits only to get
 * more room than any call before it needed. If a kernel of an earlier call has
 * met bad data by now, it launches nothing and fails with that, once. */
bool raddleContextCall(RaddleContext *context, RaddleFunction function,
                       const RaddleTensor *arguments, size_t numArguments,
                       const RaddleTensor *results, size_t numResults);

/* The same, where `strides[i]` is null for a dense argument `i`, and else holds
 * its strides in elements. They must be those that the program declares. */
bool raddleContextCallStrided(RaddleContext *context, RaddleFunction function,
                              const RaddleTensor *arguments,
                              const int64_t *const *strides,
                              size_t numArguments, const RaddleTensor *results,
                              size_t numResults);

/* Waits for the stream. Fails if a kernel has met bad data, such as an index
 * out of range, since the last time; the context stays usable. */
bool raddleContextSynchronize(RaddleContext *context);

/* These serve callers that do not use CUDA themselves, and the simulator. */

/* Device memory, aligned to 256 bytes. */
RaddleMemory *raddleMemoryAllocate(const RaddleProgram *program, size_t bytes);
/* Device memory that holds the initial value of argument `index`. Sets the
 * type, the shape and the address of `argument`. */
RaddleMemory *raddleMemoryAllocateState(const RaddleProgram *program,
                                        RaddleFunction function, size_t index,
                                        RaddleTensor *argument);
/* Lets kernels use host memory in place, until the handle is destroyed. */
RaddleMemory *raddleMemoryMap(const RaddleProgram *program, void *host,
                              size_t bytes);
void raddleMemoryDestroy(RaddleMemory *memory);

uint64_t raddleMemoryGetAddress(const RaddleMemory *memory);

/* A copy waits for the default stream and for blocking ones. It then fails,
 * once, if a kernel has met bad data in a context that this thread called last.
 */
bool raddleMemoryUpload(RaddleMemory *memory, size_t offset, const void *source,
                        size_t bytes);
bool raddleMemoryDownload(const RaddleMemory *memory, size_t offset,
                          void *destination, size_t bytes);

#ifdef __cplusplus
}
#endif

#endif /* RADDLE_C_RUNTIME_H */
