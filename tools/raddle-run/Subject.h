#pragma once

#include "raddle/Tools/CommandLine.h"
#include "raddle/Tools/RandomInputs.h"
#include "raddle/Tools/Source.h"

namespace raddle {

/// The function that raddle-run runs. It comes from IR or an artifact, and
/// the other form is made on demand. Failures throw `Error` or `Diagnosed`.
class Subject {
public:
  struct Choice {
    /// Empty for the only public function.
    std::string name;
    /// If so, the tuning file is not read.
    bool isToBeTuned = false;
    /// Whether the function may hold a host's code.
    bool isMixed = false;
    /// For plans and kernels, the file of the graph that they came from.
    std::string graphPath;
  };

  Subject(InputFile file, const CommonFlags &flags, const Choice &choice);

  const std::string &getName() const { return name; }
  const std::vector<ArgumentType> &getArguments() const { return arguments; }
  /// As the source has them, without the `%`; empty where it has none.
  std::vector<std::string> getArgumentNames();
  size_t getNumResults() const { return numResults; }

  mlir::func::FuncOp getGraph();
  /// The function with the host's code, at whatever stage its parts are.
  mlir::func::FuncOp getHost();
  /// The graph, or only its signature if the source is past that stage.
  mlir::func::FuncOp getGraphOrSignature();
  /// `assemble` says whether cubins are of use, should it have to compile.
  std::shared_ptr<const artifact::Program> getProgram(bool assemble);
  const CompileOptions &getOptions() const { return options; }
  /// From now on the program is the graph, compiled with `tuning`.
  void retune(Tuning tuning);
  /// A dump of a stage that would replace one of these files is an error.
  void keepDumpsFrom(std::vector<std::string> inputPaths,
                     std::vector<std::string> outputPaths);

private:
  void checkArtifactFlags(const CommonFlags &flags, const Choice &choice) const;
  void selectFromProgram();
  void selectFromGraph(bool isMixed);
  void selectFromHost(mlir::ModuleOp module, bool isMixed);
  void takeGraph(std::unique_ptr<Source> graph, bool isMixed);

  CompileOptions options;
  std::string name;
  std::vector<ArgumentType> arguments;
  size_t numResults = 0;
  /// Plans and kernels, whose weights `program` borrows.
  std::unique_ptr<Source> lowered;
  mlir::OwningOpRef<mlir::func::FuncOp> signature;
  /// `source` may borrow the weights of `loaded`.
  std::shared_ptr<const artifact::Program> loaded, program;
  std::unique_ptr<Source> source;
};

} // namespace raddle
