// The compiler, behind an interface that has none of MLIR's types.

#pragma once

#include "Progress.h"

#include "raddle/Artifact/Artifact.h"
#include "raddle/Artifact/Error.h"
#include "raddle/Artifact/File.h"
#include "raddle/Artifact/Plan.h"
#include "raddle/Report/Report.h"

#include <optional>

namespace raddle::python {

/// Holds the compiler's diagnostics.
struct CompileError : Error {
  using Error::Error;
};

struct Request {
  InputFile source;
  /// The data of the resources that `source` only names, with owners.
  std::vector<artifact::Weight> weights;
  std::string target;
  std::string dumpDir;
  bool decomposesAttention = false;
  bool assemble = true;
  std::optional<InputFile> tuning;
  bool draftsKernels = false;
  bool batchInvariant = false;
};

struct Compiled {
  /// Owns its weights.
  artifact::Program program;
  /// The warnings and remarks, each after its place. A warning starts with
  /// "warning: ".
  std::vector<std::string> remarks;
};

Compiled compileSource(const Request &request, Progress &progress);

/// The code of the drafts in the request's source.
std::vector<artifact::Kernel> finishDrafts(const Request &request,
                                           Progress &progress);

/// Throws what compiling with this tuning file would.
void checkTuning(const InputFile &file);

/// Each shape comes after its argument's number, and has -1 for an open size.
using Shapes = std::vector<std::pair<size_t, Shape>>;

report::Report reportOn(const Request &request, const std::string &function,
                        const Shapes &shapes, Progress &progress);

struct Flops {
  std::string function;
  std::optional<int64_t> total;
  std::string formula;
};

/// One count for each public function.
std::vector<Flops> countFlops(const InputFile &source);

std::vector<std::string> targetNames();
/// The best target for a GPU of `capability`, such as 89, if there is one.
std::optional<std::string> targetFor(int capability);
std::optional<std::string> ptxasPath();

} // namespace raddle::python
