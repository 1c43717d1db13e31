// Needs neither MLIR nor LLVM, so it runs wherever there is a driver.

#include "raddle/Artifact/Error.h"
#include "raddle/Artifact/Format.h"
#include "raddle/Runtime/Compare.h"
#include "raddle/Runtime/HostCall.h"
#include "raddle/Runtime/Npy.h"

#include <cstdlib>
#include <iostream>

using namespace raddle;
using namespace raddle::runtime;

namespace {

constexpr const char *usage =
    R"(Runs an artifact on recorded arguments and checks its results

USAGE: raddle-replay [options] PROGRAM.rdl ARGUMENT.npy... EXPECTED.npy...

It calls the function three times on one context, the last time misaligned.

  --function=<name>       The function to run, if there are several
  --device=auto|cuda|sim  Where to run
  --tolerance=<share>     As for raddle-run --check
  --against-sim           Also compare with the simulator's results
)";

struct Options {
  std::string function;
  DeviceKind device = DeviceKind::Auto;
  std::optional<double> tolerance;
  bool againstSimulator = false;
  std::vector<std::string> files;

  void parse(const std::string &word) {
    std::string value = word.substr(word.find('=') + 1);
    if (!word.starts_with("--")) {
      files.push_back(word);
    } else if (word.starts_with("--function=")) {
      function = value;
    } else if (word == "--device=auto") {
      device = DeviceKind::Auto;
    } else if (word == "--device=cuda") {
      device = DeviceKind::Cuda;
    } else if (word == "--device=sim") {
      device = DeviceKind::Simulator;
    } else if (word == "--against-sim") {
      againstSimulator = true;
    } else if (word.starts_with("--tolerance=")) {
      std::istringstream number(value);
      if (!(number >> tolerance.emplace()) || !number.eof() || *tolerance < 0)
        throw Error("--tolerance must be a number from 0 up");
    } else {
      throw Error("unknown option '", word, "'; --help shows the usage");
    }
  }
};

bool replay(const Options &options) {
  if (options.files.empty())
    throw Error("no artifact; --help shows the usage");
  auto program = std::make_shared<artifact::Program>(
      artifact::read(readFile(options.files[0])));
  size_t index = artifact::findFunction(*program, options.function);
  const artifact::Function &function = program->functions[index];
  if (options.files.size() !=
      1 + function.arguments.size() + function.results.size())
    throw Error("@", function.name, " has ",
                counted(function.arguments.size(), "argument"), " and ",
                counted(function.results.size(), "result"), ", but got ",
                counted(options.files.size() - 1, ".npy file"));
  auto path = options.files.begin();
  std::vector<HostTensor> arguments, expected;
  for (const artifact::Tensor &argument : function.arguments)
    arguments.push_back(readNpy(readFile(*++path), argument.type));
  for (const artifact::Tensor &result : function.results)
    expected.push_back(readNpy(readFile(*++path), result.type));

  auto device = Device::open(options.device, *program);
  std::cout << "device: " << device->getDescription() << "\n";
  Context context(std::make_shared<Executable>(program, device));
  bool matches = true;
  auto hold = [&](const char *label, const std::vector<HostTensor> &results,
                  const std::vector<HostTensor> &right) {
    for (size_t i = 0; i < results.size(); ++i) {
      Comparison comparison = compare(results[i], right[i], options.tolerance);
      std::cout << label << ", result " << i << ": "
                << (results[i].data == right[i].data ? "the same bits"
                                                     : comparison.summary)
                << "\n";
      matches &= comparison.matches;
    }
  };
  std::vector<HostTensor> first = callFromHost(context, index, arguments);
  hold("aligned", first, expected);
  hold("aligned", callFromHost(context, index, arguments), expected);
  hold("misaligned",
       callFromHost(context, index, arguments, Placement::Misaligned),
       expected);
  if (options.againstSimulator) {
    Context simulated(std::make_shared<Executable>(
        program, Device::open(DeviceKind::Simulator, *program)));
    hold("simulator", first, callFromHost(simulated, index, arguments));
  }
  return matches;
}

} // namespace

int main(int argc, char **argv) try {
  // What came before a hang must show once the process is killed.
  std::cout << std::unitbuf;
  setenv("RADDLE_SIM_CHECKS", "strict", /*overwrite=*/0);
  Options options;
  for (std::string word : std::span(argv, argc).subspan(1)) {
    if (word == "--help") {
      std::cout << usage;
      return EXIT_SUCCESS;
    }
    options.parse(word);
  }
  bool passed = replay(options);
  std::cout << "check: " << (passed ? "passed" : "failed") << "\n";
  return passed ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const std::exception &error) {
  std::cerr << "raddle-replay: error: " << error.what() << "\n";
  return EXIT_FAILURE;
}
