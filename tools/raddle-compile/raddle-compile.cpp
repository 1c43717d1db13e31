#include "raddle/Artifact/Error.h"
#include "raddle/Artifact/Format.h"
#include "raddle/Compiler/SourcePaths.h"
#include "raddle/Report/Compile.h"
#include "raddle/Target/Ptx.h"
#include "raddle/Tools/CommandLine.h"
#include "raddle/Tools/Shapes.h"
#include "raddle/Tools/Source.h"

#include "mlir/Support/Timing.h"
#include "mlir/Support/ToolUtilities.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/WithColor.h"

#include <deque>

using namespace raddle;
namespace cl = llvm::cl;

namespace {

constexpr const char *overview =
    R"(Compiles a graph to kernels for an NVIDIA GPU

FILE is MLIR text or bytecode of any stage; '-' or none is standard input.
MLIR's usual flags, such as --mlir-timing, work too.

  raddle-compile model.mlir --target=sm_89 -o model.rdl
  raddle-compile model.mlir --emit=ptx
  raddle-compile model.mlir --report --report=model.html
)";

enum class Emit : uint8_t { Artifact, Nvvm, Ptx, Cubin };

struct Flags : CommonFlags {
  cl::opt<Emit> emit{
      "emit", cl::desc("What to write"),
      cl::values(
          clEnumValN(Emit::Artifact, "artifact",
                     "Kernels, launch plan and weights (the default)"),
          clEnumValN(Emit::Nvvm, "nvvm", "The plan and the kernels, as MLIR"),
          clEnumValN(Emit::Ptx, "ptx", "The kernels, as one PTX module"),
          clEnumValN(Emit::Cubin, "cubin", "That module, assembled by ptxas")),
      cl::init(Emit::Artifact), cl::cat(category)};
  cl::opt<std::string> output{
      "o", cl::desc("Where to write it; text goes to standard output without"),
      cl::value_desc("file"), cl::init("-"), cl::cat(category)};
  cl::opt<bool> mixed{
      "mixed", cl::desc("Compile only Raddle's parts of mixed functions"),
      cl::cat(category)};
  cl::opt<bool> omitGraph{
      "omit-graph",
      cl::desc("Leave the graph out of the artifact, which then runs, but\n"
               "cannot be checked against the reference or tuned"),
      cl::cat(category)};
  cl::list<std::string> reports{
      "report", cl::ValueOptional,
      cl::desc("Explain where the work goes: as a table, as json or html, or\n"
               "into a file that ends in .txt, .json or .html. Repeatable"),
      cl::value_desc("format or file"), cl::cat(category)};
  cl::opt<std::string> function{
      "function", cl::desc("The function to report on, if there are several"),
      cl::value_desc("name"), cl::cat(category)};
  cl::list<std::string> shapes{
      "shape",
      cl::desc("The shape to report on, such as 100x768. Repeat it for the\n"
               "dynamic arguments in order, or number one, as in 2:100x768"),
      cl::value_desc("sizes"), cl::cat(category)};
};

void writeArtifact(const artifact::Program &program, const Flags &flags) {
  OutputFile file(flags.output);
  artifact::write(flags.omitGraph ? artifact::withoutGraph(program) : program,
                  file);
  file.commit();
  if (llvm::any_of(program.kernels, [](const artifact::Kernel &kernel) {
        return kernel.cubin.empty();
      }))
    llvm::WithColor::note(llvm::errs(), "raddle-compile")
        << "ptxas was not found, so the artifact holds only PTX, which the "
           "driver will compile when it loads it; "
        << kPtxasAdvice << "\n";
}

std::string printLowered(mlir::ModuleOp module) {
  shortenPaths(module);
  std::string text;
  llvm::raw_string_ostream stream(text);
  // Unlike `<<`, this prints the resources.
  module.print(stream);
  return text;
}

std::string emitKernels(mlir::ModuleOp module, const CompileOptions &options,
                        const Flags &flags) {
  orThrow(lowerToNVVM(module, options));
  if (flags.emit == Emit::Nvvm)
    return printLowered(module);
  mlir::TimingScope timing = timeCodeGeneration(options);
  return orThrow(flags.emit == Emit::Ptx ? emitPtx(module) : emitCubin(module));
}

struct ReportOutput {
  std::string (*render)(const report::Report &);
  std::string path;
};

ReportOutput parseReportFlag(llvm::StringRef flag) {
  for (auto [format, extension, render] :
       {std::tuple("table", ".txt", &report::toText),
        {"json", ".json", &report::toJson},
        {"html", ".html", &report::toHtml}}) {
    if (flag.empty() || flag == format)
      return {render, "-"};
    if (llvm::sys::path::extension(flag).equals_insensitive(extension))
      return {render, flag.str()};
  }
  throw Error("--report=", flag.str(),
              ": expected table, json, html, or a "
              "file that ends in .txt, .json or .html");
}

CompileOptions optionsOf(const Flags &flags, mlir::ModuleOp module) {
  CompileOptions options = flags.getCompileOptions(module);
  options.mixed = flags.mixed;
  options.inputPaths = {flags.path, flags.tuning};
  if (flags.reports.empty() || flags.output.getNumOccurrences())
    options.outputPaths.push_back(flags.output);
  for (const std::string &report : flags.reports)
    options.outputPaths.push_back(parseReportFlag(report).path);
  checkOutputsAreDistinct(options.outputPaths, options.inputPaths);
  return options;
}

void emitReports(mlir::ModuleOp module, const CompileOptions &options,
                 const Flags &flags) {
  auto [program, made] = orThrow(report::compile(
      module, options,
      {flags.function, [&](const std::string &name, auto &types) {
         applyShapeFlags(flags.shapes, name, types);
       }}));
  std::deque<OutputFile> files;
  for (const ReportOutput &output :
       llvm::map_range(flags.reports, parseReportFlag))
    files.emplace_back(output.path).write(output.render(made));
  if (flags.output.getNumOccurrences())
    writeArtifact(program, flags);
  for (OutputFile &file : files)
    file.commit();
}

void run(const Flags &flags) {
  if (flags.reports.empty() &&
      !(flags.shapes.empty() && flags.function.empty()))
    throw Error("--shape and --function are for --report; the artifact has "
                "every function, for every size");
  if (!flags.reports.empty() && flags.emit != Emit::Artifact)
    throw Error("--report goes only with --emit=artifact");
  if (flags.omitGraph && flags.emit != Emit::Artifact)
    throw Error("--omit-graph goes only with --emit=artifact");
  bool isBinary = flags.emit == Emit::Artifact || flags.emit == Emit::Cubin;
  if (flags.splitsInput && isBinary &&
      (flags.output.getNumOccurrences() ||
       !llvm::all_of(flags.reports, [](llvm::StringRef flag) {
         return parseReportFlag(flag).path == "-";
       })))
    throw Error("--split-input-file gives several outputs, so it needs "
                "--emit=nvvm, --emit=ptx or a --report without a file");
  // Like raddle-opt, it prints the good parts but writes a file only if all
  // are.
  std::optional<OutputFile> file;
  flags.forEachPart([&](InputFile input) {
    if (artifact::isArtifact(input))
      throw Error(input.name, " is compiled already; raddle-run runs it");
    Source source(std::move(input), llvm::errs(), flags.allowsUnregistered);
    CompileOptions options = optionsOf(flags, source.getModule());
    if (!flags.reports.empty())
      return emitReports(source.getModule(), options, flags);
    if (isBinary && !flags.output.getNumOccurrences())
      throw Error("the output is binary, so it needs -o FILE (or -o -)");
    if (flags.emit == Emit::Artifact)
      return writeArtifact(orThrow(compile(source.getModule(), options)),
                           flags);
    std::string contents = emitKernels(source.getModule(), options, flags);
    if (file)
      file->write(concat(mlir::kDefaultSplitMarker, "\n"));
    else
      file.emplace(flags.output);
    file->write(contents);
  });
  if (file)
    file->commit();
}

} // namespace

int main(int argc, char **argv) {
  Flags flags;
  return runTool(argc, argv, flags, overview, [&] { run(flags); });
}
