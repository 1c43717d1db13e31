// NumPy's .npy files. Failures throw `Error`.

#ifndef RADDLE_RUNTIME_NPY_H
#define RADDLE_RUNTIME_NPY_H

#include "raddle/Artifact/File.h"
#include "raddle/Runtime/HostTensor.h"

namespace raddle {

/// Reads an array as a tensor of `type`. Floats of any width are rounded to a
/// float type, integers of any width must fit an integer type, and i1 takes
/// booleans.
HostTensor readNpy(const InputFile &file, ElementType type);

/// The format has no bf16 or fp8, so those are written as f32.
void writeNpy(const HostTensor &tensor, OutputFile &file);

} // namespace raddle

#endif // RADDLE_RUNTIME_NPY_H
