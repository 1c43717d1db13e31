#include "raddle/Runtime/StatusWord.h"

#include "raddle/Artifact/Error.h"

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <sys/mman.h>

namespace raddle::runtime {

static bool hasStatus(const artifact::Function &function) {
  return std::ranges::count(function.buffers, artifact::Buffer::Kind::Status,
                            &artifact::Buffer::kind) > 0;
}

StatusWord::StatusWord(std::shared_ptr<const Executable> loaded)
    : executable(std::move(loaded)) {
  if (std::ranges::none_of(executable->getProgram().functions, hasStatus))
    return;
  // The driver pins whole pages, so the word has one of its own.
  void *page = mmap(nullptr, sizeof(uint32_t), PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED)
    throw std::bad_alloc();
  word = {new (page) uint32_t(0),
          [](uint32_t *start) { munmap(start, sizeof(uint32_t)); }};
  mapped = DeviceMemory::map(executable->getDevice(),
                             std::as_writable_bytes(std::span(word.get(), 1)));
}

StatusWord::~StatusWord() {
  if (std::optional<std::string> badData = read())
    printUnreported(*badData);
}

std::optional<std::string> StatusWord::read() const {
  uint32_t code = word ? std::atomic_ref(*word).load() : 0;
  if (code == 0)
    return std::nullopt;
  const auto &messages = executable->getProgram().statusMessages;
  if (code > messages.size())
    return concat("a kernel reported the unknown status ", code);
  return messages[code - 1];
}

std::optional<std::string> StatusWord::take() {
  std::optional<std::string> badData = read();
  if (badData)
    std::atomic_ref(*word).store(0);
  return badData;
}

void printUnreported(const std::string &badData) {
  std::fprintf(stderr,
               "raddle: error: the results of a call were invalid: %s\n",
               badData.c_str());
}

} // namespace raddle::runtime
