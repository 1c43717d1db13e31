#include "raddle/Runtime/Event.h"

#include "Driver.h"

namespace raddle::runtime {

Event::Event(std::shared_ptr<const Device> opened, bool isTimed)
    : device(std::move(opened)) {
  Device::Scope scope(*device);
  const Driver &driver = device->getDriver();
  driver.check(
      driver.cuEventCreate(&handle, isTimed ? 0 : cuda::eventWithoutTiming),
      "create an event");
}

Event::~Event() {
  Device::Scope scope(*device);
  device->getDriver().cuEventDestroy_v2(handle);
}

void Event::record(void *stream) {
  Device::Scope scope(*device);
  const Driver &driver = device->getDriver();
  driver.check(driver.cuEventRecord(handle, stream), "record an event");
}

bool Event::isDone() const {
  Device::Scope scope(*device);
  return !device->getDriver().cuEventQuery(handle);
}

} // namespace raddle::runtime
