#include "raddle/Runtime/HostCall.h"

namespace raddle::runtime {

std::vector<HostTensor> callFromHost(Context &context, size_t index,
                                     std::span<const HostTensor> arguments,
                                     Placement placement) {
  const Executable &executable = context.getExecutable();
  const artifact::Function &function =
      artifact::getFunction(executable.getProgram(), index);
  std::vector<TensorRef> argumentRefs, resultRefs;
  for (const HostTensor &argument : arguments)
    argumentRefs.push_back({argument.type, argument.shape});
  std::vector<Shape> shapes = inferResultShapes(function, argumentRefs);
  for (size_t i = 0; i < shapes.size(); ++i)
    resultRefs.push_back({function.results[i].type, shapes[i]});

  // A tensor ends where its allocation does, so the simulator sees an overrun.
  auto place = [&](TensorRef &tensor, const artifact::Tensor &declared) {
    bool isShifted = placement == Placement::Misaligned && !declared.alignment;
    size_t offset = isShifted ? byteWidth(tensor.type) : 0;
    DeviceMemory memory = DeviceMemory::allocate(
        executable.getDevice(), offset + byteSize(tensor.type, tensor.shape));
    tensor.address = memory.getAddress() + offset;
    return memory;
  };
  std::vector<DeviceMemory> inputs, outputs;
  for (size_t i = 0; i < arguments.size(); ++i) {
    inputs.push_back(place(argumentRefs[i], function.arguments[i]));
    inputs[i].upload(argumentRefs[i].address - inputs[i].getAddress(),
                     arguments[i].data);
  }
  for (size_t i = 0; i < resultRefs.size(); ++i)
    outputs.push_back(place(resultRefs[i], function.results[i]));

  context.call(index, argumentRefs, resultRefs);
  context.synchronize();

  std::vector<HostTensor> results;
  for (size_t i = 0; i < resultRefs.size(); ++i) {
    results.push_back(HostTensor::zeros(resultRefs[i].type, shapes[i]));
    outputs[i].download(resultRefs[i].address - outputs[i].getAddress(),
                        results[i].data);
  }
  return results;
}

} // namespace raddle::runtime
