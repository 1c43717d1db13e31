#include "raddle/Artifact/File.h"

#include "raddle/Artifact/Error.h"

#include <cerrno>
#include <cstdio>
#include <fcntl.h>
#include <filesystem>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <utility>
#include <vector>

namespace raddle {

static std::string lastCause() {
  return std::generic_category().message(errno);
}

static bool tryToMap(int descriptor, InputFile &file) {
  struct stat status;
  if (fstat(descriptor, &status) || !S_ISREG(status.st_mode))
    return false;
  size_t size = status.st_size;
  void *start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (start == MAP_FAILED)
    return false;
  file.owner = {start, [size](void *mapped) { munmap(mapped, size); }};
  file.bytes = {static_cast<const std::byte *>(start), size};
  return true;
}

InputFile readFile(const std::string &path) {
  bool isStdin = path == "-";
  InputFile file{isStdin ? "<stdin>" : path};
  std::unique_ptr<FILE, int (*)(FILE *)> opened(
      isStdin ? nullptr : std::fopen(path.c_str(), "rbe"), std::fclose);
  FILE *stream = isStdin ? stdin : opened.get();
  if (!stream)
    throw Error(file.name, ": cannot read: ", lastCause());
  if (!isStdin && tryToMap(fileno(stream), file))
    return file;

  auto bytes = std::make_shared<std::vector<std::byte>>();
  std::vector<std::byte> chunk(1 << 16);
  while (!std::feof(stream)) {
    size_t count = std::fread(chunk.data(), 1, chunk.size(), stream);
    if (std::ferror(stream))
      throw Error(file.name, ": cannot read: ", lastCause());
    bytes->insert(bytes->end(), chunk.data(), chunk.data() + count);
  }
  file.bytes = *bytes;
  file.owner = std::move(bytes);
  return file;
}

OutputFile::OutputFile(const std::string &path) : path(path) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  if (path == "-") {
    descriptor = dup(STDOUT_FILENO);
  } else if (fs::exists(path, ignored) && !fs::is_regular_file(path, ignored)) {
    descriptor = open(path.c_str(), O_WRONLY | O_CLOEXEC);
  } else {
    // Replace what a link points to, not the link.
    if (fs::is_symlink(path, ignored) && fs::exists(path, ignored))
      this->path = fs::canonical(path);
    unsigned attempt = 0;
    do {
      temporaryPath = fs::path(this->path)
                          .replace_filename(concat(".raddle-", getpid(), "-",
                                                   attempt++, ".tmp"));
      descriptor = open(temporaryPath.c_str(),
                        O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    } while (descriptor < 0 && errno == EEXIST);
  }
  if (descriptor < 0)
    fail();
}

OutputFile::~OutputFile() {
  if (descriptor >= 0)
    close(descriptor);
  if (!temporaryPath.empty())
    unlink(temporaryPath.c_str());
}

void OutputFile::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    ssize_t count = ::write(descriptor, bytes.data(), bytes.size());
    if (count >= 0)
      bytes = bytes.subspan(count);
    else if (errno != EINTR)
      fail();
  }
}

void OutputFile::commit() {
  if (close(std::exchange(descriptor, -1)))
    fail();
  if (!temporaryPath.empty() && rename(temporaryPath.c_str(), path.c_str()))
    fail();
  temporaryPath.clear();
}

void OutputFile::fail() const {
  throw Error(path, ": cannot write: ", lastCause());
}

} // namespace raddle
