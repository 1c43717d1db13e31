#include "Mixed.h"
#include "Subject.h"
#include "TensorFiles.h"
#include "Tuner.h"

#include "raddle/Artifact/Error.h"
#include "raddle/Reference/Reference.h"
#include "raddle/Runtime/HostCall.h"
#include "raddle/Tools/Profile.h"
#include "raddle/Tools/Shapes.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"

using namespace raddle;
namespace cl = llvm::cl;

namespace {

constexpr const char *overview = R"(Runs a graph or an artifact

FILE is MLIR text or bytecode of any stage, or an .rdl artifact; '-' or none is
standard input. Without --input the arguments are random, and valid for their
use. MLIR's usual flags, such as --mlir-timing, work too.

  raddle-run model.mlir --check
  raddle-run model.mlir --shape=100x768 --profile
  raddle-run model.mlir --tune --tuning=h100.json
  raddle-run model.rdl --input=x.npy --output=y.npy
)";

enum class Where : uint8_t { Auto, Cuda, Simulator, Reference };

struct Flags : CommonFlags {
  cl::opt<std::string> function{
      "function", cl::desc("The function to run, if there are several"),
      cl::value_desc("name"), cl::cat(category)};
  cl::opt<bool> mixed{
      "mixed",
      cl::desc("Run loops, branches and ops that Raddle lacks on the CPU"),
      cl::cat(category)};
  cl::opt<std::string> graph{
      "graph",
      cl::desc("The graph that plans and kernels came from, for --check and\n"
               "for valid random arguments"),
      cl::value_desc("file"), cl::cat(category)};
  cl::list<std::string> inputs{
      "input",
      cl::desc("The next arguments: an .npy, .npz or .safetensors file,\n"
               "or FILE:NAME for one tensor of the latter two"),
      cl::value_desc("file"), cl::cat(category)};
  cl::list<std::string> outputs{
      "output",
      cl::desc("Where to write a result; repeat it for each, or give\n"
               "one .npz or .safetensors file for all"),
      cl::value_desc("file"), cl::cat(category)};
  cl::opt<uint64_t> seed{"seed", cl::desc("The seed of the random arguments"),
                         cl::value_desc("number"), cl::cat(category)};
  cl::list<std::string> shapes{
      "shape",
      cl::desc(
          "The shape of a random argument, such as 100x768. Repeat it for\n"
          "the dynamic ones in order, or number one, as in 2:100x768"),
      cl::value_desc("sizes"), cl::cat(category)};
  cl::opt<std::string> saveInputs{
      "save-inputs", cl::desc("Write the arguments here, as input0.npy and on"),
      cl::value_desc("folder"), cl::cat(category)};
  cl::opt<Where> device{
      "device", cl::desc("Where to run"),
      cl::values(
          clEnumValN(Where::Auto, "auto",
                     "A GPU if one can run the target, else sim (the default)"),
          clEnumValN(Where::Cuda, "cuda", "A GPU"),
          clEnumValN(Where::Simulator, "sim", "The kernels' PTX, simulated"),
          clEnumValN(Where::Reference, "reference",
                     "The graph on the host, without kernels")),
      cl::init(Where::Auto), cl::cat(category)};
  cl::opt<bool> check{"check",
                      cl::desc("Compare the results with the reference"),
                      cl::cat(category)};
  cl::opt<double> tolerance{
      "tolerance",
      cl::desc("The error that --check allows, as a share of a result's\n"
               "largest values, in place of each element's own bound"),
      cl::value_desc("share"), cl::cat(category)};
  cl::opt<bool> profile{
      "profile", cl::desc("Simulate, and print the counters of each launch"),
      cl::cat(category)};
  cl::opt<bool> tune{
      "tune",
      cl::desc("First time each kernel's schedules on a GPU, and add the best\n"
               "to the file of --tuning (raddle-tuning.json without it)"),
      cl::cat(category)};
  cl::opt<bool> listSchedules{
      "list-schedules",
      cl::desc(
          "Only print the kernels, and the schedules that --tune tries first"),
      cl::cat(category)};
  cl::opt<bool> misalign{
      "misalign",
      cl::desc("For tests: put each result, and each argument without an\n"
               "alignment promise, one element off a 16-byte boundary"),
      cl::cat(category)};
};

void checkFlags(const Flags &flags) {
  if (!flags.inputs.empty() &&
      (!flags.shapes.empty() || flags.seed.getNumOccurrences()))
    throw Error("--shape and --seed are for random arguments, not for --input");
  if (flags.tolerance.getNumOccurrences() && !flags.check && !flags.tune)
    throw Error("--tolerance needs --check or --tune");
  if (!std::isfinite(flags.tolerance) || flags.tolerance < 0)
    throw Error("--tolerance must be a number from 0 up");
  if (flags.profile &&
      (flags.device == Where::Cuda || flags.device == Where::Reference))
    throw Error("--profile shows the simulator's counters; use --device=sim");
  if (flags.check && flags.device == Where::Reference)
    throw Error("--check would compare the reference with itself");
  if (flags.mixed && (flags.tune || flags.listSchedules))
    throw Error("--tune and --list-schedules take a graph, and not --mixed");
  if (flags.splitsInput && (!flags.outputs.empty() || flags.tune ||
                            flags.profile || !flags.saveInputs.empty()))
    throw Error("--split-input-file cannot go with --output, --save-inputs, "
                "--profile or --tune");
  if (flags.tune && flags.listSchedules)
    throw Error("--list-schedules runs nothing, so it cannot go with --tune");
  if (flags.tune && (flags.profile || flags.device == Where::Simulator ||
                     flags.device == Where::Reference))
    throw Error(
        "--tune times kernels, which only a GPU can; use --device=cuda");
  if (flags.tune && runtime::listGpus().empty())
    throw Error("--tune times kernels, and found no GPU; the simulator counts, "
                "but has no clock");
}

std::optional<double> toleranceOf(const Flags &flags) {
  if (!flags.tolerance.getNumOccurrences())
    return std::nullopt;
  return flags.tolerance.getValue();
}

//===----------------------------------------------------------------------===//
// Arguments and results
//===----------------------------------------------------------------------===//

std::vector<ArgumentType> shapedArguments(const Flags &flags,
                                          const Subject &subject) {
  std::vector<ArgumentType> types = subject.getArguments();
  applyShapeFlags(flags.shapes, subject.getName(), types);
  return types;
}

void saveInputs(llvm::ArrayRef<HostTensor> inputs, const std::string &folder) {
  if (std::error_code error = llvm::sys::fs::create_directories(folder))
    throw Error(folder, ": cannot create: ", error.message());
  std::vector<std::string> paths(inputs.size());
  for (auto [number, path] : llvm::enumerate(paths))
    path = concat(folder, "/input", number, ".npy");
  writeTensors(inputs, paths);
}

void checkFilesAreDistinct(const Flags &flags, Subject &subject) {
  std::vector<std::string> inputs = {flags.path, flags.graph}, outputs;
  (flags.tune ? outputs : inputs).push_back(flags.tuning);
  // Each is a file, or FILE:NAME.
  for (llvm::StringRef path : flags.inputs)
    for (size_t end = path.size(); end != llvm::StringRef::npos;
         end = path.rfind(':', end))
      inputs.push_back(path.take_front(end).str());
  // Results may share standard output or an archive.
  for (llvm::StringRef path : flags.outputs)
    if (!llvm::is_contained(outputs, path) ||
        !(path == "-" || path.ends_with_insensitive(".npz") ||
          path.ends_with_insensitive(".safetensors")))
      outputs.push_back(path.str());
  for (size_t i = 0;
       !flags.saveInputs.empty() && i < subject.getArguments().size(); ++i)
    outputs.push_back(concat(flags.saveInputs.getValue(), "/input", i, ".npy"));
  checkOutputsAreDistinct(outputs, inputs);
  subject.keepDumpsFrom(std::move(inputs), std::move(outputs));
}

std::string preview(const HostTensor &tensor) {
  constexpr int64_t shown = 8;
  std::vector<std::string> values;
  for (int64_t i = 0; i < std::min(tensor.numElements(), shown); ++i)
    values.push_back(isFloat(tensor.type) ? concat(tensor.getFloat(i))
                                          : concat(tensor.getInteger(i)));
  if (tensor.numElements() > shown)
    values.emplace_back("...");
  return concat(spell(tensor.type, tensor.shape), " [",
                llvm::join(values, ", "), "]");
}

//===----------------------------------------------------------------------===//
// Running
//===----------------------------------------------------------------------===//

std::vector<HostTensor> runKernels(const Flags &flags, Subject &subject,
                                   llvm::ArrayRef<HostTensor> inputs,
                                   llvm::raw_ostream &report) {
  using namespace runtime;
  DeviceKind kind = flags.device == Where::Cuda ? DeviceKind::Cuda
                    : flags.device == Where::Simulator || flags.profile
                        ? DeviceKind::Simulator
                        : DeviceKind::Auto;
  Placement placement =
      flags.misalign ? Placement::Misaligned : Placement::Aligned;
  std::optional<Profile> profile;
  if (flags.profile)
    profile.emplace();
  std::vector<std::string> launches;
  bool hasDevice = false;
  auto announce = [&](const Device &device) {
    if (!std::exchange(hasDevice, true))
      report << "device: " << device.getDescription() << "\n";
  };
  auto record = [&](const Context &context) {
    const Executable &executable = context.getExecutable();
    announce(*executable.getDevice());
    for (const auto &[launch, grid] : context.getLaunches()) {
      const auto &kernel = executable.getProgram().kernels[launch->kernel];
      launches.push_back(concat("  ", kernel.name, ": grid ", grid[0], "x",
                                grid[1], "x", grid[2], ", ", kernel.threads,
                                " threads\n"));
    }
  };

  std::vector<HostTensor> results;
  if (flags.mixed && subject.getHost()) {
    CompileOptions options = subject.getOptions();
    options.assemble = kind != DeviceKind::Simulator;
    results =
        runMixed(subject.getHost(), options, inputs, {kind, placement, record});
  } else {
    auto program = subject.getProgram(kind != DeviceKind::Simulator);
    auto device = Device::open(kind, *program);
    announce(*device);
    Context context(std::make_shared<Executable>(program, device));
    results = callFromHost(context,
                           artifact::findFunction(*program, subject.getName()),
                           inputs, placement);
    record(context);
  }
  report << "launches: " << launches.size() << "\n" << llvm::join(launches, "");
  if (profile)
    profile->print(report);
  return results;
}

void check(const Flags &flags, Subject &subject,
           llvm::ArrayRef<HostTensor> inputs,
           llvm::ArrayRef<HostTensor> results, llvm::raw_ostream &report) {
  std::vector<Comparison> comparisons = orThrow(
      checkResults(subject.getGraph(), inputs, results, toleranceOf(flags)));
  std::string failures;
  for (auto [number, comparison] : llvm::enumerate(comparisons)) {
    if (comparison.matches)
      report << "check of result " << number << ": " << comparison.summary
             << "\n";
    else
      failures += concat(failures.empty() ? "" : "\n  and", " for result ",
                         number, ": ", comparison.summary);
  }
  if (!failures.empty())
    throw Error("check failed", failures);
  report << "check: passed\n";
}

void tuneKernels(const Flags &flags, Subject &subject,
                 llvm::ArrayRef<HostTensor> inputs, llvm::raw_ostream &report) {
  std::string path =
      flags.tuning.empty() ? "raddle-tuning.json" : flags.tuning.getValue();
  checkCanAddTo(path);
  Survey survey(subject.getGraph(), subject.getOptions());
  subject.retune(
      addToFile(path, tune(survey, inputs, toleranceOf(flags), report)));
  report << "tuning: written to " << path << "\n";
}

void run(const Flags &flags, InputFile file) {
  Subject subject(std::move(file), flags,
                  {flags.function, flags.tune, flags.mixed, flags.graph});
  // Without a graph, the run would be in vain.
  if (flags.check)
    subject.getGraph();
  if (flags.listSchedules)
    return Survey(subject.getGraph(), subject.getOptions()).print(llvm::outs());
  checkResultPaths(flags.outputs, subject);
  checkFilesAreDistinct(flags, subject);
  std::vector<HostTensor> inputs =
      flags.inputs.empty()
          ? makeRandomInputs(subject.getGraphOrSignature(),
                             shapedArguments(flags, subject), flags.seed)
          : readArguments(flags.inputs, subject);
  if (!flags.saveInputs.empty())
    saveInputs(inputs, flags.saveInputs);

  // Unbuffered, to keep its order with diagnostics and the simulator's faults.
  llvm::raw_ostream &report =
      llvm::is_contained(flags.outputs, "-") ? llvm::errs() : llvm::outs();
  report.SetUnbuffered();
  if (flags.tune)
    tuneKernels(flags, subject, inputs, report);
  std::vector<HostTensor> results;
  if (flags.device == Where::Reference) {
    report << "device: reference (the host, without kernels)\n";
    results = orThrow(runReference(subject.getGraph(), inputs));
  } else {
    results = runKernels(flags, subject, inputs, report);
  }
  for (auto [number, result] : llvm::enumerate(results))
    report << "result " << number << ": " << preview(result) << "\n";
  writeTensors(results, flags.outputs);
  if (flags.check)
    check(flags, subject, inputs, results, report);
}

} // namespace

int main(int argc, char **argv) {
  Flags flags;
  return runTool(argc, argv, flags, overview, [&] {
    checkFlags(flags);
    if (flags.check)
      setenv("RADDLE_SIM_CHECKS", "strict", /*overwrite=*/0);
    flags.forEachPart([&](InputFile file) { run(flags, std::move(file)); });
  });
}
