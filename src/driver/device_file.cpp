#include "driver/device_file.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <atomic>
#include <mutex>
#include <unordered_map>

namespace verbatim::driver {
namespace {

/// A socket that only it can send to. Unlike a pipe it is one descriptor, and can be peeked at.
os::Fd socket_to_itself() {
  os::Fd socket(checked(os::sys(SYS_socket, AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0), "socket"));
  sockaddr_un address{AF_UNIX, {}};
  socklen_t size = sizeof address;
  checked(os::sys(SYS_bind, socket.get(), &address, sizeof address.sun_family), "bind");
  checked(os::sys(SYS_getsockname, socket.get(), &address, &size), "getsockname");
  checked(os::sys(SYS_connect, socket.get(), &address, size), "connect");
  return socket;
}

/// The kernel's usual ceiling on descriptor numbers.
constexpr size_t kMaxDescriptors = 1U << 20;

/// Every read, write and close in the program looks here. It takes memory only where it is set.
std::array<bool, kMaxDescriptors> marked;

struct Table {
  explicit Table(pid_t process) : owner(process) {}

  pid_t owner;
  std::mutex mutex;
  std::unordered_map<int, std::shared_ptr<DeviceFile>> files;
};
/// Never destroyed. A forked child leaves its parent's, whose lock may be held, for a new one.
constinit std::atomic<Table*> table{nullptr};

/// Null in a child of fork() or vfork() that has opened nothing.
Table* own_table() {
  Table* found = table;
  return found != nullptr && found->owner == os::sys(SYS_getpid) ? found : nullptr;
}

/// Returns what the place held, so that it is destroyed outside the lock.
std::shared_ptr<DeviceFile> replace(Table& own, int fd, std::shared_ptr<DeviceFile> file) {
  const std::lock_guard lock(own.mutex);
  std::atomic_ref(marked.at(fd)) = file != nullptr;
  own.files[fd].swap(file);
  return file;
}

}  // namespace

DeviceFile::DeviceFile() : socket_(socket_to_itself()), id_(os::FileId::of(fd())) {}

void DeviceFile::set_readable(bool readable) {
  if (std::exchange(readable_, readable) == readable) return;
  char token = 0;
  os::sys(readable ? SYS_sendto : SYS_recvfrom, fd(), &token, sizeof token, MSG_DONTWAIT);
}

namespace device_files {

int install(std::shared_ptr<DeviceFile> file, int flags) {
  while (own_table() == nullptr) {
    Table* before = table;
    if (before != nullptr && before->owner == os::sys(SYS_getpid)) break;
    auto fresh = std::make_unique<Table>(static_cast<pid_t>(os::sys(SYS_getpid)));
    if (table.compare_exchange_strong(before, fresh.get())) static_cast<void>(fresh.release());
  }
  checked(os::sys(SYS_fcntl, file->fd(), F_SETFL, flags & O_NONBLOCK), "fcntl");
  // The file lives in this process's memory, so no descriptor of it can outlast exec.
  os::Fd descriptor(checked(os::sys(SYS_fcntl, file->fd(), F_DUPFD_CLOEXEC, 0), "dup"));
  replace(*table, descriptor.get(), std::move(file));
  return descriptor.release();
}

bool may_have(int fd) {
  return static_cast<size_t>(fd) < kMaxDescriptors &&
         std::atomic_ref(marked[fd]).load(std::memory_order_relaxed);
}

std::shared_ptr<DeviceFile> find(int fd) {
  Table* own = may_have(fd) ? own_table() : nullptr;
  if (own == nullptr) return nullptr;
  std::unique_lock lock(own->mutex);
  std::shared_ptr<DeviceFile> file = own->files[fd];
  lock.unlock();
  if (file && file->id() == os::FileId::of(fd)) return file;
  // It was closed in a way that we do not see, and the number now means something else.
  replace(*own, fd, nullptr);
  return nullptr;
}

void note_duplicate(int original, int copy) {
  std::shared_ptr<DeviceFile> file = find(original);
  if (file) {
    replace(*table, copy, std::move(file));
  } else {
    note_closing(copy);
  }
}

void note_closing(int fd) {
  if (Table* own = may_have(fd) ? own_table() : nullptr) replace(*own, fd, nullptr);
}

}  // namespace device_files
}  // namespace verbatim::driver
