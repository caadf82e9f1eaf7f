#pragma once

#include <fcntl.h>

#include <utility>

#include "os/error.h"
#include "os/syscall.h"

namespace verbatim::os {

/// Owns a file descriptor.
class Fd {
 public:
  Fd() = default;
  /// Takes a system call's result. An error gives an empty Fd.
  explicit Fd(long result) : fd_(result < 0 ? -1 : static_cast<int>(result)) {}
  Fd(Fd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Fd& operator=(Fd other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Fd() {
    if (fd_ >= 0) sys(SYS_close, fd_);
  }

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }
  int release() { return std::exchange(fd_, -1); }
  Fd duplicate() const { return Fd(checked(sys(SYS_fcntl, fd_, F_DUPFD_CLOEXEC, 0), "dup")); }

 private:
  int fd_ = -1;
};

inline long open_raw(const char* path, int flags) {
  return sys(SYS_openat, AT_FDCWD, path, flags | O_CLOEXEC, 0600);
}

inline Fd open_file(const std::string& path, int flags) {
  const long result = open_raw(path.c_str(), flags);
  if (result < 0) fail_to(static_cast<int>(-result), "open " + path);
  return Fd(result);
}

}  // namespace verbatim::os
