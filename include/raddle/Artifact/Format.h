// The .rdl file format, which docs/reference/artifact.md describes.
// Failures throw `Error`.

#pragma once

#include "raddle/Artifact/Artifact.h"
#include "raddle/Artifact/File.h"

namespace raddle::artifact {

/// Whether `file` starts as an artifact does.
bool isArtifact(const InputFile &file);

/// Returns a verified program whose weights point into `file`.
Program read(const InputFile &file);

/// Moves the data of `weight` into memory of its own.
void ownCopy(Weight &weight);

/// Leaves out what no call needs: the graph, and the names of the weights.
Program withoutGraph(Program program);

/// Verifies `program` and writes it.
void write(const Program &program, OutputFile &file);
/// The same, into memory.
std::string toBytes(const Program &program);

} // namespace raddle::artifact
