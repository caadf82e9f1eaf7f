// The calls that a program makes on a descriptor, which may be one of our devices.

#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <climits>
#include <optional>

#include "driver/device_file.h"
#include "preload/boundary.h"
#include "preload/libc/wrapper.h"

namespace verbatim::preload {
namespace {

using driver::DeviceFile;
namespace files = driver::device_files;

constexpr long kNotOurs = LONG_MIN;

template <class Call>
[[gnu::noinline]] long attempt(int fd, Call call) {
  long result = kNotOurs;
  const int error = error_number([&] {
    // Linux's connection manager refuses a forked child in the same way.
    if (const auto file = files::find(fd)) result = *file ? call(**file) : -EACCES;
  });
  return error != 0 ? -error : result;
}

/// The wait is libc's, so signals, O_NONBLOCK and cancellation act as on a real device. A thread
/// may be cancelled there, so this frame must hold nothing.
template <class Call, class Hidden>
long on_device_or(int fd, Call call, Hidden hidden) {
  if (!files::may_have(fd)) [[likely]] {
    return hidden();
  }
  std::optional<os::FileId> first;
  const auto on_first_file = [&](DeviceFile& file) {
    if (!first) first = file.id();
    return first == file.id() ? call(file) : kNotOurs;
  };
  long result = attempt(fd, on_first_file);
  if (result == kNotOurs) return hidden();
  for (char token = 0; result == -EAGAIN;) {
    if (recv(fd, &token, sizeof token, MSG_PEEK) < 0 && (errno == EAGAIN || errno == EINTR)) {
      return -1;
    }
    result = attempt(fd, on_first_file);
    // Another thread has closed the descriptor. That does not end a call that has begun.
    if (result == kNotOurs) return pause();
  }
  if (result < 0) errno = static_cast<int>(-result);
  return std::max(result, -1L);
}

/// librdmacm refuses a descriptor that is not a character device.
int as_character_device(int result, int fd, struct stat* status) {
  if (result == 0 && files::may_have(fd) &&
      attempt(fd, [](DeviceFile&) { return 0; }) != kNotOurs) {
    status->st_mode = S_IFCHR | DEFFILEMODE;
  }
  return result;
}

int noting_duplicate(int original, int copy) {
  if (copy >= 0 && copy != original && (files::may_have(original) || files::may_have(copy))) {
    error_number([=] { files::note_duplicate(original, copy); });
  }
  return copy;
}

int noting_fcntl(int fd, int command, int result) {
  return command == F_DUPFD || command == F_DUPFD_CLOEXEC ? noting_duplicate(fd, result) : result;
}

}  // namespace

VERBATIM_WRAPPER(ssize_t, read, (int fd, std::byte* buffer, size_t size)) {
  return on_device_or(
      fd,
      [=](DeviceFile& file) {
        return buffer != nullptr ? file.read({buffer, size}) : -EFAULT;
      },
      [=] { return Next<"read", ssize_t(int, void*, size_t)>::function()(fd, buffer, size); });
}

/// What _FORTIFY_SOURCE makes of read(). libc's reports an overflow.
VERBATIM_WRAPPER(ssize_t, __read_chk, (int fd, std::byte* buffer, size_t size, size_t room)) {
  if (size <= room && files::may_have(fd)) return wrapped_read(fd, buffer, size);
  return Next<"__read_chk", ssize_t(int, void*, size_t, size_t)>::function()(fd, buffer, size,
                                                                             room);
}

VERBATIM_WRAPPER(ssize_t, write, (int fd, const std::byte* buffer, size_t size)) {
  return on_device_or(
      fd,
      [=](DeviceFile& file) {
        return buffer != nullptr ? file.write({buffer, size}) : -EFAULT;
      },
      [=] {
        return Next<"write", ssize_t(int, const void*, size_t)>::function()(fd, buffer, size);
      });
}

VERBATIM_WRAPPER(int, ioctl, (int fd, unsigned long request, void* argument)) {
  const auto hidden = [=] {
    return Next<"ioctl", int(int, unsigned long, ...)>::function()(fd, request, argument);
  };
  // These belong to the descriptor, whatever it names.
  if (request == FIONBIO || request == FIOCLEX || request == FIONCLEX) return hidden();
  return on_device_or(
      fd, [=](DeviceFile& file) { return file.control(static_cast<unsigned>(request), argument); },
      hidden);
}

VERBATIM_WRAPPER(int, close, (int fd)) {
  if (files::may_have(fd)) error_number([=] { files::note_closing(fd); });
  return Next<"close", int(int)>::function()(fd);
}

#define VERBATIM_WRAP_FSTAT(name, parameters, arguments)                                       \
  VERBATIM_WRAPPER(int, name, parameters) {                                                    \
    return as_character_device(Next<#name, int parameters>::function() arguments, fd, status); \
  }

VERBATIM_WRAP_FSTAT(fstat, (int fd, struct stat* status), (fd, status))
VERBATIM_WRAP_FSTAT(fstat64, (int fd, struct stat* status), (fd, status))
VERBATIM_WRAP_FSTAT(__fxstat, (int abi, int fd, struct stat* status), (abi, fd, status))
VERBATIM_WRAP_FSTAT(__fxstat64, (int abi, int fd, struct stat* status), (abi, fd, status))

VERBATIM_WRAPPER(int, dup, (int fd)) {
  return noting_duplicate(fd, Next<"dup", int(int)>::function()(fd));
}

VERBATIM_WRAPPER(int, dup2, (int fd, int copy)) {
  return noting_duplicate(fd, Next<"dup2", int(int, int)>::function()(fd, copy));
}

VERBATIM_WRAPPER(int, dup3, (int fd, int copy, int flags)) {
  return noting_duplicate(fd, Next<"dup3", int(int, int, int)>::function()(fd, copy, flags));
}

VERBATIM_WRAPPER(int, fcntl, (int fd, int command, void* argument)) {
  return noting_fcntl(fd, command,
                      Next<"fcntl", int(int, int, ...)>::function()(fd, command, argument));
}

VERBATIM_WRAPPER(int, fcntl64, (int fd, int command, void* argument)) {
  return noting_fcntl(fd, command,
                      Next<"fcntl64", int(int, int, ...)>::function()(fd, command, argument));
}

}  // namespace verbatim::preload
