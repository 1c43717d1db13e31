#include "Contexts.h"

#include "raddle/Artifact/Error.h"
#include "raddle/Artifact/Format.h"

#include <algorithm>
#include <set>

using namespace raddle;
using namespace raddle::runtime;

static_assert(static_cast<ElementType>(RaddleF32) == ElementType::F32);
static_assert(static_cast<DeviceKind>(RaddleDeviceSimulator) ==
              DeviceKind::Simulator);

struct RaddleProgram {
  std::shared_ptr<const Executable> executable;
};

struct RaddleMemory {
  std::shared_ptr<const Device> device;
  DeviceMemory memory;
};

namespace {

thread_local std::string lastError;

/// Returns what `action` does, or false or null if it throws.
template <typename Action>
auto guarded(Action action) -> decltype(action()) {
  try {
    return action();
  } catch (const std::exception &error) {
    lastError = error.what();
    return {};
  }
}

template <typename T>
T *require(T *pointer, const char *name) {
  if (!pointer)
    throw Error("'", name, "' is null");
  return pointer;
}

const Executable &unwrap(const RaddleProgram *program) {
  return *require(program, "program")->executable;
}

const artifact::Function &unwrap(const RaddleProgram *program,
                                 RaddleFunction function) {
  return artifact::getFunction(unwrap(program).getProgram(), function.index);
}

void unwrap(const char *role, const RaddleTensor *tensors, size_t count,
            std::vector<TensorRef> &refs) {
  refs.clear();
  for (size_t i = 0; i < count; ++i) {
    const RaddleTensor &tensor = require(tensors, role)[i];
    if (tensor.rank > RaddleMaxRank ||
        static_cast<unsigned>(tensor.type) > RaddleF32)
      throw Error(role, "[", i, "] has an invalid type or rank");
    refs.push_back({static_cast<ElementType>(tensor.type),
                    {tensor.shape, tensor.rank},
                    tensor.address});
  }
}

void setType(RaddleTensor &tensor, ElementType type, const Shape &shape) {
  if (shape.size() > RaddleMaxRank)
    throw Error(spell(type, shape), " has more than ", RaddleMaxRank,
                " dimensions");
  tensor.type = static_cast<RaddleElementType>(type);
  tensor.rank = shape.size();
  std::ranges::copy(shape, tensor.shape);
}

template <typename Byte, typename Void>
std::span<Byte> asBytes(Void *start, size_t bytes, const char *name) {
  return {static_cast<Byte *>(bytes ? require(start, name) : start), bytes};
}

/// Initial values are read after loading, when the file may have changed.
void copyInitialValues(artifact::Program &program) {
  std::set<uint32_t> used;
  auto collect = [&](const auto &code) {
    for (const artifact::Function &function : code.functions)
      for (const artifact::Tensor &argument : function.arguments)
        if (argument.initialValue)
          used.insert(*argument.initialValue);
  };
  collect(program);
  std::ranges::for_each(program.variants, collect);
  for (uint32_t index : used)
    ownCopy(program.weights[index]);
}

void reportUnreported(const std::string &badData) {
  lastError = badData;
  printUnreported(badData);
}

/// Calls `copy` with the memory, and reports what its wait has brought to
/// light.
template <typename Copy>
bool copyGuarded(const RaddleMemory *memory, Copy copy) {
  return guarded([&] {
    const Device &device = *require(memory, "memory")->device;
    Device::Scope scope(device);
    if (device.getStateOf(nullptr) == StreamState::Blocked &&
        !RaddleContext::areAllFinished())
      throw Error("a copy cannot wait for earlier calls while a blocking "
                  "stream is captured; "
                  "call raddleContextSynchronize before the capture");
    copy(memory->memory);
    if (auto badData =
            RaddleContext::claimBadData([](const RaddleContext &context) {
              return context.lastCaller.load() == std::this_thread::get_id();
            }))
      throw earlierFailure(*badData);
    return true;
  });
}

} // namespace

const char *raddleGetLastError() { return lastError.c_str(); }

RaddleProgram *raddleProgramLoad(const char *path, RaddleDeviceKind kind,
                                 int device) {
  return guarded([&] {
    if (static_cast<unsigned>(kind) > RaddleDeviceSimulator)
      throw Error("unknown kind of device ", kind);
    auto program = std::make_shared<artifact::Program>(
        artifact::read(readFile(require(path, "path"))));
    copyInitialValues(*program);
    auto opened = Device::open(
        static_cast<DeviceKind>(kind), *program,
        device == RaddleAnyDevice ? std::nullopt : std::optional(device));
    return new RaddleProgram{std::make_shared<Executable>(program, opened)};
  });
}

void raddleProgramDestroy(RaddleProgram *program) {
  auto isOwn = [&](const RaddleContext &context) {
    return program &&
           &context.context.getExecutable() == program->executable.get();
  };
  while (auto badData = RaddleContext::claimBadData(isOwn))
    reportUnreported(*badData);
  delete program;
}

const char *raddleProgramGetDeviceName(const RaddleProgram *program) {
  return guarded(
      [&] { return unwrap(program).getDevice()->getDescription().c_str(); });
}

bool raddleProgramFindFunction(const RaddleProgram *program, const char *name,
                               RaddleFunction *function) {
  return guarded([&] {
    const artifact::Program &loaded = unwrap(program).getProgram();
    size_t index = artifact::findFunction(loaded, name ? name : "");
    *require(function, "function") = {index,
                                      loaded.functions[index].arguments.size(),
                                      loaded.functions[index].results.size()};
    return true;
  });
}

using Tensors = std::vector<artifact::Tensor> artifact::Function::*;

static const char *kindOf(Tensors tensors) {
  return tensors == &artifact::Function::arguments ? "argument" : "result";
}

static const char *getName(const RaddleProgram *program,
                           RaddleFunction function, Tensors tensors,
                           size_t index) {
  return guarded([&] {
    const artifact::Function &plan = unwrap(program, function);
    if (index >= (plan.*tensors).size())
      throw Error("@", plan.name, " has no ", kindOf(tensors), " ", index);
    return (plan.*tensors)[index].name.c_str();
  });
}

static bool findNamed(const RaddleProgram *program, RaddleFunction function,
                      Tensors tensors, const char *name, size_t *index) {
  return guarded([&] {
    const artifact::Function &plan = unwrap(program, function);
    std::string_view wanted = require(name, "name");
    auto found =
        std::ranges::find(plan.*tensors, wanted, &artifact::Tensor::name);
    if (wanted.empty() || found == (plan.*tensors).end())
      throw Error("@", plan.name, " has no ", kindOf(tensors), " named '",
                  wanted, "'");
    *require(index, "index") = found - (plan.*tensors).begin();
    return true;
  });
}

const char *raddleProgramGetArgumentName(const RaddleProgram *program,
                                         RaddleFunction function,
                                         size_t index) {
  return getName(program, function, &artifact::Function::arguments, index);
}

const char *raddleProgramGetResultName(const RaddleProgram *program,
                                       RaddleFunction function, size_t index) {
  return getName(program, function, &artifact::Function::results, index);
}

bool raddleProgramFindArgument(const RaddleProgram *program,
                               RaddleFunction function, const char *name,
                               size_t *index) {
  return findNamed(program, function, &artifact::Function::arguments, name,
                   index);
}

bool raddleProgramFindResult(const RaddleProgram *program,
                             RaddleFunction function, const char *name,
                             size_t *index) {
  return findNamed(program, function, &artifact::Function::results, name,
                   index);
}

bool raddleProgramGetArgument(const RaddleProgram *program,
                              RaddleFunction function, size_t index,
                              RaddleTensor *argument) {
  return guarded([&] {
    const artifact::Function &plan = unwrap(program, function);
    if (index >= plan.arguments.size())
      throw Error("@", plan.name, " has no argument ", index);
    setType(*require(argument, "argument"), plan.arguments[index].type,
            declaredShape(plan, plan.arguments[index]));
    return true;
  });
}

bool raddleProgramGetStrides(const RaddleProgram *program,
                             RaddleFunction function, size_t index,
                             int64_t strides[RaddleMaxRank]) {
  RaddleTensor argument = {};
  if (!raddleProgramGetArgument(program, function, index, &argument))
    return false;
  return guarded([&] {
    const artifact::Function &plan = unwrap(program, function);
    Shape declared = declaredStrides(plan, plan.arguments[index]);
    int64_t dense = 1;
    for (size_t dim = argument.rank; dim-- > 0;) {
      require(strides, "strides")[dim] =
          declared.empty() ? dense : declared[dim];
      if (dense < 0 || argument.shape[dim] < 0 ||
          __builtin_mul_overflow(dense, argument.shape[dim], &dense))
        dense = -1;
    }
    return true;
  });
}

bool raddleProgramGetInPlace(const RaddleProgram *program,
                             RaddleFunction function, size_t result,
                             int64_t *argument) {
  return guarded([&] {
    const artifact::Function &plan = unwrap(program, function);
    if (result >= plan.results.size())
      throw Error("@", plan.name, " has no result ", result);
    std::optional<int64_t> number = plan.results[result].inPlace;
    *require(argument, "argument") = number.value_or(-1);
    return true;
  });
}

bool raddleProgramGetInitialValueSize(const RaddleProgram *program,
                                      RaddleFunction function, size_t index,
                                      int64_t *bytes) {
  RaddleTensor argument = {};
  return raddleProgramGetArgument(program, function, index, &argument) &&
         guarded([&] {
           const artifact::Function &plan = unwrap(program, function);
           *require(bytes, "bytes") =
               plan.arguments[index].initialValue
                   ? static_cast<int64_t>(initialValueBytes(plan, index))
                   : -1;
           return true;
         });
}

bool raddleProgramGetInitialValue(const RaddleProgram *program,
                                  RaddleFunction function, size_t index,
                                  void *destination, size_t bytes) {
  return guarded([&] {
    copyInitialValue(unwrap(program).getProgram(), unwrap(program, function),
                     index,
                     asBytes<std::byte>(destination, bytes, "destination"));
    return true;
  });
}

bool raddleProgramInferResults(const RaddleProgram *program,
                               RaddleFunction function,
                               const RaddleTensor *arguments,
                               size_t numArguments, RaddleTensor *results,
                               size_t numResults) {
  return guarded([&] {
    const artifact::Function &plan = unwrap(program, function);
    std::vector<TensorRef> refs;
    unwrap("arguments", arguments, numArguments, refs);
    std::vector<Shape> shapes = inferResultShapes(plan, refs);
    if (numResults != shapes.size())
      throw Error("@", plan.name, " has ", counted(shapes.size(), "result"),
                  ", but got ", numResults);
    for (size_t i = 0; i < numResults; ++i)
      setType(require(results, "results")[i], plan.results[i].type, shapes[i]);
    return true;
  });
}

RaddleContext *raddleContextCreate(const RaddleProgram *program, void *stream) {
  return guarded([&] {
    return new RaddleContext(require(program, "program")->executable, stream);
  });
}

void raddleContextDestroy(RaddleContext *context) {
  if (auto badData = context ? context->finish() : std::nullopt)
    reportUnreported(*badData);
  delete context;
}

bool raddleContextCall(RaddleContext *context, RaddleFunction function,
                       const RaddleTensor *arguments, size_t numArguments,
                       const RaddleTensor *results, size_t numResults) {
  return raddleContextCallStrided(context, function, arguments, nullptr,
                                  numArguments, results, numResults);
}

bool raddleContextCallStrided(RaddleContext *context, RaddleFunction function,
                              const RaddleTensor *arguments,
                              const int64_t *const *strides,
                              size_t numArguments, const RaddleTensor *results,
                              size_t numResults) {
  return guarded([&] {
    require(context, "context");
    unwrap("arguments", arguments, numArguments, context->arguments);
    for (size_t i = 0; strides && i < numArguments; ++i)
      if (strides[i])
        context->arguments[i].strides = {strides[i], arguments[i].rank};
    unwrap("results", results, numResults, context->results);
    context->call(function.index);
    return true;
  });
}

bool raddleContextSynchronize(RaddleContext *context) {
  return guarded([&] {
    require(context, "context")->synchronize();
    return true;
  });
}

RaddleMemory *raddleMemoryAllocate(const RaddleProgram *program, size_t bytes) {
  return guarded([&] {
    const auto &device = unwrap(program).getDevice();
    return new RaddleMemory{device, DeviceMemory::allocate(device, bytes)};
  });
}

RaddleMemory *raddleMemoryAllocateState(const RaddleProgram *program,
                                        RaddleFunction function, size_t index,
                                        RaddleTensor *argument) {
  if (!raddleProgramGetArgument(program, function, index, argument))
    return nullptr;
  return guarded([&] {
    const artifact::Function &plan = unwrap(program, function);
    std::vector<std::byte> value(initialValueBytes(plan, index));
    copyInitialValue(unwrap(program).getProgram(), plan, index, value);
    const auto &device = unwrap(program).getDevice();
    auto *state =
        new RaddleMemory{device, DeviceMemory::holding(device, value)};
    argument->address = state->memory.getAddress();
    return state;
  });
}

RaddleMemory *raddleMemoryMap(const RaddleProgram *program, void *host,
                              size_t bytes) {
  return guarded([&] {
    const auto &device = unwrap(program).getDevice();
    return new RaddleMemory{
        device,
        DeviceMemory::map(device, asBytes<std::byte>(host, bytes, "host"))};
  });
}

void raddleMemoryDestroy(RaddleMemory *memory) { delete memory; }

uint64_t raddleMemoryGetAddress(const RaddleMemory *memory) {
  return memory ? memory->memory.getAddress() : 0;
}

bool raddleMemoryUpload(RaddleMemory *memory, size_t offset, const void *source,
                        size_t bytes) {
  return copyGuarded(memory, [&](const DeviceMemory &own) {
    own.upload(offset, asBytes<const std::byte>(source, bytes, "source"));
  });
}

bool raddleMemoryDownload(const RaddleMemory *memory, size_t offset,
                          void *destination, size_t bytes) {
  return copyGuarded(memory, [&](const DeviceMemory &own) {
    own.download(offset, asBytes<std::byte>(destination, bytes, "destination"));
  });
}
