#include "cli/output_file.h"

#include <unistd.h>

namespace verbatim::cli {

OutputFile::OutputFile(std::string path, mode_t mode, const std::string& verb)
    : path_(std::move(path)),
      file_(open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode)),
      is_placeholder_(file_) {
  if (!file_) file_ = os::Fd(open(path_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, mode));
  if (!file_) fail_to(errno, verb + " " + path_);
}

OutputFile::~OutputFile() {
  if (is_placeholder_) unlink(path_.c_str());
}

void OutputFile::begin() {
  is_placeholder_ = false;
  // A pipe or a device has no length.
  if (ftruncate(fd(), 0) != 0 && errno != EINVAL) fail_to(errno, "write " + path_);
}

int write_all(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const long written = os::sys_retry(SYS_write, fd, bytes.data(), bytes.size());
    if (written < 0) return static_cast<int>(-written);
    bytes.remove_prefix(written);
  }
  return 0;
}

}  // namespace verbatim::cli
