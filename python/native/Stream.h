#ifndef RADDLE_PYTHON_STREAM_H
#define RADDLE_PYTHON_STREAM_H

#include "Call.h"
#include "Gil.h"
#include "Progress.h"

#include <deque>
#include <mutex>
#include <thread>

namespace raddle::python {

/// A context that threads take turns at. Its callers hold the GIL.
///
/// A call first fails with any bad data that an earlier call of its thread has
/// met by then, in whichever program.
class Stream {
public:
  Stream(std::shared_ptr<const runtime::Executable> executable,
         uintptr_t handle);
  /// Prints bad data that nothing has reported, and keeps it for a later call.
  ~Stream();

  void run(const Call &call, std::span<const uint64_t> addresses,
           uint64_t workspace);
  void runOnHost(const Call &call, std::span<const uint64_t> addresses,
                 Progress &progress);

  /// Keeps `objects` until the calls so far have ended or their graph is gone,
  /// and lets go of what earlier ones no longer need.
  void hold(nanobind::object objects);
  void synchronize();
  bool isCaptured() const {
    return context.getStreamState() != runtime::StreamState::Running;
  }

  /// The bad data of the streams that are gone.
  static std::vector<std::string> takeLeftErrors();
  /// Waits for each stream that may meet bad data, and prints that.
  static void finishAll();

private:
  struct Held {
    /// Null if only a wait shows the end.
    std::shared_ptr<const runtime::Event> end;
    nanobind::object objects;
  };

  static void reportEarlierFailure(const Call &call,
                                   std::span<const uint64_t> addresses);

  std::deque<Held> held;
  runtime::Context context;
  std::mutex turn;
  std::thread::id lastCaller;
};

} // namespace raddle::python

#endif // RADDLE_PYTHON_STREAM_H
