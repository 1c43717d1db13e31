/* What the code from --raddle-embed-program calls in libraddle_runtime.
 *
 * `state` points to a null pointer of the host's module, which the first call
 * replaces by the loaded `artifact`. That stays until the process ends.
 *
 * `frame` describes tensors in host memory. For each argument it has the
 * address of the first element, the sizes, and the strides in elements. Then,
 * for each dense and row-major result, it has the address and the sizes.
 *
 * On failure, a function prints the cause to standard error and returns false.
 */

#ifndef RADDLE_C_EMBEDDED_H
#define RADDLE_C_EMBEDDED_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Sets the sizes of the results in `frame`. */
bool raddleEmbeddedInferResults(void **state, const void *artifact,
                                size_t bytes, size_t function, int64_t *frame);

/* Copies the arguments to a GPU, or else to the simulator, runs the function,
 * and copies the results back. */
bool raddleEmbeddedCall(void **state, const void *artifact, size_t bytes,
                        size_t function, const int64_t *frame);

#ifdef __cplusplus
}
#endif

#endif /* RADDLE_C_EMBEDDED_H */
