#pragma once

#include <memory>
#include <optional>
#include <span>

#include "os/fd.h"
#include "os/memory_map.h"

namespace verbatim::driver {

/// One open of a character device that we provide in the kernel's place.
///
/// The program holds a real descriptor, which is always writable and is readable while
/// set_readable() says so. poll, epoll and O_NONBLOCK therefore need nothing from us.
class DeviceFile {
 public:
  DeviceFile();
  DeviceFile(const DeviceFile&) = delete;
  virtual ~DeviceFile() = default;

  // Each returns what the system call would, or minus an errno value, or throws Error. None sleeps:
  // after -EAGAIN a blocking descriptor's call is made again once the file is readable.
  virtual long read(std::span<std::byte> /*buffer*/) { return -EINVAL; }
  virtual long write(std::span<const std::byte> /*buffer*/) { return -EINVAL; }
  virtual long control(unsigned long /*request*/, void* /*argument*/) { return -ENOTTY; }

  /// Calls must not overlap. One that changes nothing is free.
  void set_readable(bool readable);

  bool is_blocking() const;
  int fd() const { return socket_.get(); }
  os::FileId id() const { return id_; }

 private:
  os::Fd socket_;
  os::FileId id_;
  bool readable_ = false;
};

/// Which of the program's descriptors are such files.
namespace device_files {

/// Gives the program a new descriptor for `file`. `flags` are open(2)'s.
int install(std::shared_ptr<DeviceFile> file, int flags);

/// Lock-free, and safe in a signal handler. If it says no, find() would find nothing.
bool may_have(int fd);
/// Nothing for any other descriptor. The file is null if it came by fork(): it is the parent's.
std::optional<std::shared_ptr<DeviceFile>> find(int fd);

void note_duplicate(int original, int copy);
/// The file is destroyed with its last descriptor, once the calls on it have returned.
void note_closing(int fd);
void forget_after_fork();

}  // namespace device_files
}  // namespace verbatim::driver
