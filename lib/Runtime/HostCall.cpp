#include "raddle/Runtime/HostCall.h"

#include "raddle/Artifact/Error.h"

#include <algorithm>
#include <cstring>

namespace raddle::runtime {
namespace {

/// Gives each dynamic stride the least value that steps over the others.
Shape chooseStrides(Shape strides, const TensorRef &tensor, int64_t gap) {
  Shape known = strides;
  std::ranges::replace(known, -1, 0);
  for (size_t dim = strides.size(); dim-- > 0;)
    if (strides[dim] < 0)
      known[dim] =
          gap + static_cast<int64_t>(
                    extentBytes({tensor.type, tensor.shape, 0, known}) /
                    byteWidth(tensor.type));
  return known;
}

/// Calls `visit` with each element's byte offsets: if dense, and as strided.
template <typename Visitor>
void forEachElement(const TensorRef &tensor, Visitor visit) {
  size_t width = byteWidth(tensor.type);
  size_t bytes = byteSize(tensor.type, tensor.shape);
  for (size_t dense = 0; dense < bytes; dense += width) {
    size_t strided = 0;
    for (size_t dim = tensor.shape.size(), rest = dense / width; dim-- > 0;
         rest /= tensor.shape[dim])
      strided += rest % tensor.shape[dim] * tensor.strides[dim] * width;
    visit(dense, strided);
  }
}

void upload(DeviceMemory &memory, const TensorRef &tensor,
            std::span<const std::byte> data, size_t number) {
  size_t start = tensor.address - memory.getAddress();
  if (tensor.strides.empty())
    return memory.upload(start, data);
  // The gaps hold NaNs.
  std::vector<std::byte> spread(extentBytes(tensor), std::byte{0xff});
  size_t width = byteWidth(tensor.type);
  forEachElement(tensor, [&](size_t dense, size_t strided) {
    std::memcpy(&spread[strided], &data[dense], width);
  });
  forEachElement(tensor, [&](size_t dense, size_t strided) {
    if (std::memcmp(&spread[strided], &data[dense], width) != 0)
      throw Error(
          "argument ", number,
          " has different values where its strides make elements share memory");
  });
  memory.upload(start, spread);
}

HostTensor copyBack(const DeviceMemory &memory, const TensorRef &tensor) {
  size_t start = tensor.address - memory.getAddress();
  auto result = HostTensor::zeros(tensor.type,
                                  {tensor.shape.begin(), tensor.shape.end()});
  if (tensor.strides.empty()) {
    memory.download(start, result.data);
    return result;
  }
  std::vector<std::byte> spread(extentBytes(tensor));
  memory.download(start, spread);
  forEachElement(tensor, [&](size_t dense, size_t strided) {
    std::memcpy(&result.data[dense], &spread[strided], byteWidth(tensor.type));
  });
  return result;
}

} // namespace

StagedCall::StagedCall(const Executable &executable, size_t index,
                       std::span<const HostTensor> arguments,
                       Placement placement)
    : index(index), strides(arguments.size()) {
  const artifact::Function &function =
      artifact::getFunction(executable.getProgram(), index);
  for (const HostTensor &argument : arguments)
    argumentRefs.push_back({argument.type, argument.shape});
  shapes = inferResultShapes(function, argumentRefs);

  // A tensor ends where its allocation does, so the simulator sees an overrun.
  bool misaligns = placement == Placement::Misaligned;
  auto place = [&](TensorRef &tensor, const artifact::Tensor &declared) {
    size_t offset =
        misaligns && !declared.alignment ? byteWidth(tensor.type) : 0;
    memories.push_back(DeviceMemory::allocate(executable.getDevice(),
                                              offset + extentBytes(tensor)));
    tensor.address = memories.back().getAddress() + offset;
  };
  for (size_t i = 0; i < arguments.size(); ++i) {
    strides[i] = chooseStrides(declaredStrides(function, function.arguments[i]),
                               argumentRefs[i], misaligns);
    argumentRefs[i].strides = strides[i];
    place(argumentRefs[i], function.arguments[i]);
    upload(memories[i], argumentRefs[i], arguments[i].data, i);
  }
  for (size_t i = 0; i < shapes.size(); ++i) {
    const artifact::Tensor &declared = function.results[i];
    homes.push_back(declared.inPlace.value_or(memories.size()));
    if (declared.inPlace)
      resultRefs.push_back(argumentRefs[*declared.inPlace]);
    else
      place(resultRefs.emplace_back(declared.type, shapes[i]), declared);
  }
}

void StagedCall::poisonResults() const {
  for (size_t home : homes)
    if (home >= argumentRefs.size())
      memories[home].fill(std::byte{0xff});
}

std::vector<HostTensor> StagedCall::download() const {
  std::vector<HostTensor> results(resultRefs.size());
  for (size_t i = 0; i < resultRefs.size(); ++i)
    results[i] = copyBack(memories[homes[i]], resultRefs[i]);
  return results;
}

std::vector<HostTensor> callFromHost(Context &context, size_t function,
                                     std::span<const HostTensor> arguments,
                                     Placement placement) {
  StagedCall call(context.getExecutable(), function, arguments, placement);
  // Memory that an earlier call left its values in would hide a missing write.
  call.poisonResults();
  context.poisonWorkspace();
  call.enqueue(context);
  context.synchronize();
  return call.download();
}

} // namespace raddle::runtime
