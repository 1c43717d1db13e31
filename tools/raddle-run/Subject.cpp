#include "Subject.h"
#include "Mixed.h"

#include "raddle/Artifact/Error.h"
#include "raddle/Artifact/Format.h"
#include "raddle/Artifact/Plan.h"
#include "raddle/Artifact/Variants.h"
#include "raddle/Compiler/Pipeline.h"
#include "raddle/Outline/Passes.h"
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

Subject::Subject(InputFile file, const CommonFlags &flags, const Choice &choice)
    : name(choice.name) {
  auto parse = [&](InputFile input) {
    return std::make_unique<Source>(std::move(input), llvm::errs(),
                                    flags.allowsUnregistered);
  };
  if (artifact::isArtifact(file) || file.name.ends_with(".rdl")) {
    program = std::make_shared<artifact::Program>(artifact::read(file));
    checkArtifactFlags(flags, choice);
    if (!flags.target.empty())
      program = std::make_shared<artifact::Program>(
          artifact::onlyFor(*program, flags.target));
    loaded = program;
    options.target = artifact::listTargets(*program);
    selectFromProgram();
  } else {
    source = parse(std::move(file));
    ModuleOp module = source->getModule();
    options = flags.getCompileOptions(module, !choice.isToBeTuned);
    options.mixed = false;
    orThrow(resumeTarget(graphModuleOf(module), options));
    if (isLowered(graphModuleOf(module))) {
      lowered = std::move(source);
      if (choice.isMixed && !isLowered(module)) {
        selectFromHost(module, choice.isMixed);
      } else {
        getProgram(/*assemble=*/true);
        selectFromProgram();
      }
    } else if (!choice.graphPath.empty()) {
      throw Error("--graph is for IR that holds plans, or for an artifact");
    } else {
      selectFromGraph(choice.isMixed);
    }
  }
  if (!choice.graphPath.empty())
    takeGraph(parse(readFile(choice.graphPath)), choice.isMixed);
  if (choice.isToBeTuned && StringRef(options.target).contains(','))
    throw Error("--tune takes one target, so name one of ", options.target,
                " with --target");
}

/// It must be that of the function that has been selected.
void Subject::takeGraph(std::unique_ptr<Source> graph, bool isMixed) {
  std::vector<ArgumentType> expected = std::exchange(arguments, {});
  size_t results = numResults;
  source = std::move(graph);
  selectFromGraph(isMixed);
  auto same = [](const ArgumentType &a, const ArgumentType &b) {
    return a.element == b.element && a.shape == b.shape;
  };
  if (numResults != results || !llvm::equal(arguments, expected, same))
    throw Error("--graph: @", name, " has another signature there");
}

void Subject::checkArtifactFlags(const CommonFlags &flags,
                                 const Choice &choice) const {
  if (!choice.isToBeTuned && !flags.tuning.empty())
    throw Error(flags.path.getValue(), " is compiled already, so --tuning "
                                       "applies only with --tune");
  if (!flags.target.empty() &&
      !llvm::is_contained(artifact::targetsOf(*program),
                          flags.target.getValue()))
    throw Error(flags.path.getValue(), " is compiled for ",
                artifact::listTargets(*program), ", not for ",
                flags.target.getValue());
  if (flags.attention.getNumOccurrences() || !flags.dumpDir.empty())
    throw Error(flags.path.getValue(), " is compiled already, so --attention "
                                       "and --dump-dir do not apply");
  if (choice.isMixed)
    throw Error(flags.path.getValue(),
                " is an artifact, which has no host's code for --mixed");
}

void Subject::selectFromProgram() {
  const artifact::Function &function =
      program->functions[artifact::findFunction(*program, name)];
  name = function.name;
  numResults = function.results.size();
  for (const artifact::Tensor &argument : function.arguments)
    arguments.push_back({argument.type, declaredShape(function, argument)});
}

void Subject::selectFromGraph(bool isMixed) {
  ModuleOp module = source->getModule();
  Location nowhere = UnknownLoc::get(module.getContext());
  orThrow(failure(lookupChips(options.target, nowhere).empty()));
  selectFromHost(module, isMixed);
}

void Subject::selectFromHost(ModuleOp module, bool isMixed) {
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
  if (!isMixed)
    buildImportPipeline(passes, options);
  orThrow(runPasses(passes, module, options));

  auto function = module.lookupSymbol<func::FuncOp>(name);
  if (isMixed)
    prepareMixed(function);
  numResults = function.getNumResults();
  for (BlockArgument argument : function.getArguments())
    arguments.push_back(orThrow(describe(argument)));
}

func::FuncOp Subject::getGraph() {
  if (!source && lowered)
    throw Error("plans and kernels do not hold the graph of @", name,
                "; name its file with --graph");
  if (!source)
    source = std::make_unique<Source>(*program);
  auto function = source->getModule().lookupSymbol<func::FuncOp>(name);
  if (!function)
    throw Error("the artifact does not hold the graph of @", name,
                ", which random inputs and the reference need");
  return function;
}

func::FuncOp Subject::getHost() {
  return lowered ? lowered->getModule().lookupSymbol<func::FuncOp>(name)
                 : getGraph();
}

func::FuncOp Subject::getGraphOrSignature() {
  if (source || !lowered)
    return getGraph();
  ImplicitLocOpBuilder b(lowered->getModule().getLoc(),
                         lowered->getModule().getContext());
  b.getContext()->loadDialect<func::FuncDialect>();
  auto types = llvm::map_to_vector(arguments, [&](const ArgumentType &type) {
    return toTensorType(type.element, type.shape, b.getContext());
  });
  signature = func::FuncOp::create(b, name, b.getFunctionType(types, {}));
  b.setInsertionPointToEnd(signature->addEntryBlock());
  func::ReturnOp::create(b);
  return *signature;
}

std::vector<std::string> Subject::getArgumentNames() {
  std::vector<std::string> names(arguments.size());
  if (!source && (lowered || program->source.empty()))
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
  if (lowered)
    throw Error("the kernels are written already, so they cannot be tuned");
  getGraph();
  options.tuning = std::move(tuning);
  program = nullptr;
}

std::shared_ptr<const artifact::Program> Subject::getProgram(bool assemble) {
  options.assemble = assemble;
  if (!program)
    program = std::make_shared<artifact::Program>(
        orThrow(compile((lowered ? lowered : source)->getModule(), options)));
  return program;
}
