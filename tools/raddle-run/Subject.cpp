#include "Subject.h"

#include "raddle/Artifact/Error.h"
#include "raddle/Artifact/Format.h"
#include "raddle/Artifact/Plan.h"
#include "raddle/Compiler/Pipeline.h"
#include "raddle/Target/Chip.h"
#include "raddle/Target/ElementTypes.h"

#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;
using namespace raddle;

static FailureOr<ArgumentType> describe(BlockArgument argument) {
  auto tensor = dyn_cast<RankedTensorType>(argument.getType());
  std::optional<ElementType> element =
      tensor ? toElementType(tensor.getElementType()) : std::nullopt;
  if (!element)
    return emitError(argument.getLoc())
           << "argument " << argument.getArgNumber() << " has type "
           << argument.getType()
           << ", but must be a ranked tensor of f32, f16, bf16, fp8 or "
              "integers";
  ArgumentType type = {*element};
  for (int64_t size : tensor.getShape())
    type.shape.push_back(ShapedType::isDynamic(size) ? -1 : size);
  return type;
}

Subject::Subject(const CommonFlags &flags, const std::string &name,
                 bool isToBeTuned)
    : name(name) {
  InputFile file = flags.readInput();
  if (artifact::isArtifact(file) || file.name.ends_with(".rdl")) {
    program = loaded =
        std::make_shared<artifact::Program>(artifact::read(file));
    options.target = program->target;
    if (!isToBeTuned && !flags.tuning.empty())
      throw Error(flags.path.getValue(), " is compiled already, so --tuning "
                                         "applies only with --tune");
    selectFromArtifact(flags);
  } else {
    options = flags.getCompileOptions(/*readsTuning=*/!isToBeTuned);
    options.mixed = false;
    source.emplace(std::move(file));
    selectFromGraph();
  }
}

void Subject::selectFromArtifact(const CommonFlags &flags) {
  if (!flags.target.empty() && flags.target != program->target)
    throw Error(flags.path.getValue(), " is compiled for ", program->target,
                ", not for ", flags.target.getValue());
  if (flags.attention.getNumOccurrences() || !flags.dumpDir.empty())
    throw Error(flags.path.getValue(), " is compiled already, so --attention "
                                       "and --dump-dir do not apply");
  const artifact::Function &function =
      program->functions[artifact::findFunction(*program, name)];
  name = function.name;
  numResults = function.results.size();
  for (const artifact::Tensor &argument : function.arguments)
    arguments.push_back({argument.type, declaredShape(function, argument)});
}

void Subject::selectFromGraph() {
  ModuleOp module = source->getModule();
  Location nowhere = UnknownLoc::get(module.getContext());
  orThrow(success(lookupChip(options.target, nowhere) != nullptr));
  std::vector<std::string> names;
  for (auto function : module.getOps<func::FuncOp>())
    if (function.isPublic() && !function.isExternal())
      names.push_back(function.getName().str());
  name = names[artifact::findFunction(names, name)];

  // The other functions should cost no time, and need not suit the target.
  for (auto function : module.getOps<func::FuncOp>())
    if (function.getName() != name)
      function.setPrivate();
  PassManager passes(module.getContext());
  passes.addPass(createSymbolDCEPass());
  buildImportPipeline(passes, options);
  orThrow(passes.run(module));

  func::FuncOp function = getGraph();
  numResults = function.getNumResults();
  for (BlockArgument argument : function.getArguments())
    arguments.push_back(orThrow(describe(argument)));
}

func::FuncOp Subject::getGraph() {
  if (!source)
    source.emplace(*program);
  auto function = source->getModule().lookupSymbol<func::FuncOp>(name);
  if (!function)
    throw Error("the artifact does not hold the graph of @", name,
                ", which random inputs and the reference need");
  return function;
}

std::vector<std::string> Subject::getArgumentNames() {
  std::vector<std::string> names(arguments.size());
  if (!source && program->source.empty())
    return names;
  for (auto [own, argument] : llvm::zip(names, getGraph().getArguments()))
    if (auto named = dyn_cast<NameLoc>(argument.getLoc()))
      own = named.getName().str();
  return names;
}

void Subject::keepDumpsFrom(std::vector<std::string> inputPaths,
                            std::vector<std::string> outputPaths) {
  options.inputPaths = std::move(inputPaths);
  options.outputPaths = std::move(outputPaths);
}

void Subject::retune(Tuning tuning) {
  getGraph();
  options.tuning = std::move(tuning);
  program = nullptr;
}

std::shared_ptr<const artifact::Program> Subject::getProgram(bool assemble) {
  options.assemble = assemble;
  if (!program)
    program = std::make_shared<artifact::Program>(
        orThrow(compile(source->getModule(), options)));
  return program;
}
