#include "raddle/Runtime/Embedded.h"

#include "raddle/Artifact/Format.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace raddle::runtime {
namespace {

std::shared_ptr<const Executable> load(std::span<const std::byte> artifact,
                                       DeviceKind kind) {
  auto program = std::make_shared<artifact::Program>(
      artifact::read({"the embedded program", artifact}));
  return std::make_shared<Executable>(program, Device::open(kind, *program));
}

/// Reads the arguments at the start of a frame, and moves past them.
template <typename Word>
std::vector<TensorRef> takeArguments(const artifact::Function &function,
                                     Word *&frame) {
  std::vector<TensorRef> arguments;
  for (const artifact::Tensor &declared : function.arguments) {
    size_t rank = declared.shape.size();
    arguments.push_back({declared.type,
                         {frame + 1, rank},
                         static_cast<uint64_t>(*frame),
                         {frame + 1 + rank, rank}});
    frame += 1 + 2 * rank;
  }
  return arguments;
}

HostTensor gather(const TensorRef &tensor) {
  auto dense = HostTensor::zeros(tensor.type,
                                 {tensor.shape.begin(), tensor.shape.end()});
  // The last dimensions may form one contiguous run.
  auto width = static_cast<int64_t>(byteWidth(tensor.type));
  int64_t run = 1;
  size_t outer = tensor.shape.size();
  while (outer > 0 && tensor.strides[outer - 1] == run)
    run *= tensor.shape[--outer];
  for (int64_t done = 0; done < dense.numElements(); done += run) {
    int64_t offset = 0, rest = done / run;
    for (size_t dim = outer; dim-- > 0; rest /= tensor.shape[dim])
      offset += rest % tensor.shape[dim] * tensor.strides[dim];
    std::memcpy(&dense.data[done * width],
                std::bit_cast<const std::byte *>(tensor.address) +
                    offset * width,
                run * width);
  }
  return dense;
}

} // namespace

EmbeddedProgram::EmbeddedProgram(std::span<const std::byte> artifact,
                                 DeviceKind kind)
    : context(load(artifact, kind)) {}

void EmbeddedProgram::inferResults(size_t index, int64_t *frame) const {
  const artifact::Function &function =
      artifact::getFunction(context.getExecutable().getProgram(), index);
  std::vector<TensorRef> arguments = takeArguments(function, frame);
  for (TensorRef &argument : arguments)
    argument.strides = {};
  for (const Shape &shape : inferResultShapes(function, arguments))
    frame = std::ranges::copy(shape, frame + 1).out;
}

void EmbeddedProgram::call(size_t index, const int64_t *frame,
                           Placement placement) {
  const Executable &executable = context.getExecutable();
  std::vector<HostTensor> arguments;
  for (const TensorRef &argument : takeArguments(
           artifact::getFunction(executable.getProgram(), index), frame))
    arguments.push_back(gather(argument));
  std::scoped_lock lock(turn);
  StagedCall call(executable, index, arguments, placement);
  call.enqueue(context);
  context.synchronize();
  for (const HostTensor &result : call.download()) {
    std::ranges::copy(result.data, std::bit_cast<std::byte *>(*frame));
    frame += 1 + result.shape.size();
  }
}

} // namespace raddle::runtime
