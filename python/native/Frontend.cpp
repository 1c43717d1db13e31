#include "Frontend.h"

#include "raddle/Analysis/Flops.h"
#include "raddle/Artifact/Format.h"
#include "raddle/Conversion/LinalgToRaddle/Passes.h"
#include "raddle/Report/Compile.h"
#include "raddle/Target/Ptx.h"
#include "raddle/Tools/Shapes.h"
#include "raddle/Tools/Source.h"

#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "mlir/Pass/PassManager.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::python;

/// Calls `body` on the parsed `file`, and throws what its diagnostics say.
template <typename Body>
static auto withSource(const InputFile &file, Body body) {
  std::string errors;
  llvm::raw_string_ostream log(errors);
  try {
    Source source(file, log);
    return body(source);
  } catch (const Diagnosed &) {
    throw CompileError(StringRef(errors).rtrim().str());
  }
}

static std::string describe(const Diagnostic &diagnostic) {
  auto place = diagnostic.getLocation()->findInstanceOf<FileLineColLoc>();
  return place ? concat(place.getFilename().str(), ":", place.getLine(), ": ",
                        diagnostic.str())
               : diagnostic.str();
}

static Tuning parseTuning(const InputFile &file) {
  llvm::Expected<Tuning> tuning = Tuning::parse(file.text(), file.name);
  if (!tuning)
    throw CompileError(toString(tuning.takeError()));
  return std::move(*tuning);
}

void python::checkTuning(const InputFile &file) { parseTuning(file); }

static CompileOptions optionsFor(const Request &request, Progress &progress) {
  CompileOptions options = {.target = request.target,
                            .attention = request.decomposesAttention
                                             ? AttentionMode::Decomposed
                                             : AttentionMode::Fused,
                            .dumpDir = request.dumpDir,
                            .assemble = request.assemble,
                            .mixed = false};
  options.draftsKernels = request.draftsKernels;
  options.batchInvariant = request.batchInvariant;
  options.inputPaths = {request.source.name};
  if (request.tuning) {
    options.tuning = parseTuning(*request.tuning);
    options.inputPaths.push_back(request.tuning->name);
  }
  options.onKernel = [&](size_t kernels) {
    progress.total = kernels;
    ++progress.done;
  };
  return options;
}

/// Makes the weights of `program` outlive `context`. Only those that lie in
/// the context itself or in the user's file are copied.
static void keepWeights(artifact::Program &program, const Request &request,
                        MLIRContext *context) {
  llvm::StringMap<std::shared_ptr<const void>> given;
  for (const artifact::Weight &weight : request.weights)
    given[weight.name] = weight.owner;
  DialectResourceBlobManager &blobs =
      DenseResourceElementsHandle::getManagerInterface(context)
          .getBlobManager();
  std::span<const std::byte> file = request.source.bytes;
  for (artifact::Weight &weight : program.weights) {
    if (!weight.owner)
      weight.owner = given.lookup(weight.name);
    if (weight.owner)
      continue;
    DialectResourceBlobManager::BlobEntry *entry = blobs.lookup(weight.name);
    bool isInFile = !std::less()(weight.data.data(), file.data()) &&
                    std::less()(weight.data.data(), file.data() + file.size());
    if (entry && entry->getBlob() && !isInFile) {
      weight.owner =
          std::make_shared<AsmResourceBlob>(std::move(*entry->getBlob()));
      continue;
    }
    ownCopy(weight);
  }
}

Compiled python::compileSource(const Request &request, Progress &progress) {
  CompileOptions options = optionsFor(request, progress);
  return withSource(request.source, [&](Source &source) {
    Compiled compiled;
    ScopedDiagnosticHandler keepRemarks(
        source.getModule().getContext(), [&](Diagnostic &diagnostic) {
          if (diagnostic.getSeverity() == DiagnosticSeverity::Error)
            return failure();
          bool warns = diagnostic.getSeverity() == DiagnosticSeverity::Warning;
          compiled.remarks.push_back((warns ? "warning: " : "") +
                                     describe(diagnostic));
          return success();
        });
    source.borrow(request.weights);
    compiled.program = orThrow(compile(source.getModule(), options));
    keepWeights(compiled.program, request, source.getModule().getContext());
    return compiled;
  });
}

std::vector<artifact::Kernel> python::finishDrafts(const Request &request,
                                                   Progress &progress) {
  CompileOptions options = optionsFor(request, progress);
  return withSource(request.source, [&](Source &source) {
    return orThrow(finishKernels(source.getModule(), options));
  });
}

report::Report python::reportOn(const Request &request,
                                const std::string &function,
                                const Shapes &shapes, Progress &progress) {
  auto giveSizes = [&](const std::string &name,
                       std::vector<ArgumentType> &types) {
    for (const auto &[number, shape] : shapes) {
      if (number >= types.size())
        throw Error("shapes: @", name, " has ",
                    counted(types.size(), "argument"),
                    ", and none with the number ", number);
      applyShape("shapes", name, number, shape, types[number]);
    }
  };
  CompileOptions options = optionsFor(request, progress);
  // A report needs code only for what ptxas says of it.
  options.draftsKernels = !findPtxas();
  return withSource(request.source, [&](Source &source) {
    source.borrow(request.weights);
    return orThrow(report::compile(source.getModule(), options,
                                   {function, giveSizes}))
        .report;
  });
}

std::vector<Flops> python::countFlops(const InputFile &file) {
  return withSource(file, [](Source &source) {
    // Front ends write some products, such as a transposed convolution, with
    // more work than they have.
    PassManager importing(source.getModule()->getContext());
    importing.addPass(createConvertLinalgToRaddle());
    orThrow(importing.run(source.getModule()));
    FlopAnalysis analysis(source.getModule());
    std::vector<Flops> counts;
    for (auto function : source.getModule().getOps<FunctionOpInterface>()) {
      if (function.isExternal() || !function.isPublic())
        continue;
      FlopCount count = analysis.countOf(function);
      counts.push_back({function.getName().str(), count.total(), count.str()});
    }
    if (analysis.overflowed())
      throw CompileError("a size or a FLOP count does not fit in 64 bits");
    return counts;
  });
}

std::vector<std::string> python::targetNames() {
  std::vector<std::string> names;
  for (const Chip &chip : allChips())
    names.push_back(chip.name.str());
  return names;
}

std::optional<std::string> python::targetFor(int capability) {
  const Chip *chip = bestChipFor(capability);
  return chip ? std::optional(chip->name.str()) : std::nullopt;
}

std::optional<std::string> python::ptxasPath() { return findPtxas(); }
