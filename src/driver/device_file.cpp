#include "driver/device_file.h"

#include <sys/socket.h>
#include <sys/stat.h>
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

/// The inode of the socket that each descriptor named when it was last seen, or zero. Every read,
/// write and close in the program looks here. It takes memory only where it is set, and has no
/// lock, so a forked child can go on using it.
std::array<uint32_t, kMaxDescriptors> marks;

/// Zero for anything but a socket.
uint32_t mark_for(int fd) {
  struct stat status {};
  os::sys(SYS_fstat, fd, &status);
  return S_ISSOCK(status.st_mode) ? static_cast<uint32_t>(status.st_ino) : 0;
}

struct Table {
  explicit Table(pid_t process) : owner(process) {}

  pid_t owner;
  std::mutex mutex;
  std::unordered_map<int, std::shared_ptr<DeviceFile>> files;
};
/// Never destroyed. A forked child leaves its parent's, whose lock may be held, for a new one.
constinit std::atomic<Table*> table{nullptr};

bool is_own(const Table* found) { return found != nullptr && found->owner == os::sys(SYS_getpid); }

/// Null in a child of vfork(), and until a file has been opened.
Table* own_table() {
  Table* found = table;
  return is_own(found) ? found : nullptr;
}

/// Returns what the place held, so that it is destroyed outside the lock.
std::shared_ptr<DeviceFile> replace(Table& own, int fd, uint32_t mark,
                                    std::shared_ptr<DeviceFile> file) {
  const std::lock_guard lock(own.mutex);
  std::atomic_ref(marks.at(fd)) = mark;
  // A forked child may be closing descriptors where it must not allocate.
  if (file || own.files.contains(fd)) own.files[fd].swap(file);
  return file;
}

}  // namespace

DeviceFile::DeviceFile() : socket_(socket_to_itself()), id_(os::FileId::of(fd())) {}

void DeviceFile::set_readable(bool readable) {
  if (std::exchange(readable_, readable) == readable) return;
  char token = 0;
  os::sys(readable ? SYS_sendto : SYS_recvfrom, fd(), &token, sizeof token, MSG_DONTWAIT);
}

bool DeviceFile::is_blocking() const {
  return (os::sys(SYS_fcntl, fd(), F_GETFL) & O_NONBLOCK) == 0;
}

namespace device_files {

int install(std::shared_ptr<DeviceFile> file, int flags) {
  if (Table* before = table; !is_own(before)) {
    auto* fresh = new Table(static_cast<pid_t>(os::sys(SYS_getpid)));
    // Only another thread of this process can have come first.
    if (!table.compare_exchange_strong(before, fresh)) delete fresh;
  }
  checked(os::sys(SYS_fcntl, file->fd(), F_SETFL, flags & O_NONBLOCK), "fcntl");
  // The file lives in this process's memory, so no descriptor of it can outlast exec.
  os::Fd descriptor(checked(os::sys(SYS_fcntl, file->fd(), F_DUPFD_CLOEXEC, 0), "dup"));
  replace(*table, descriptor.get(), mark_for(descriptor.get()), std::move(file));
  return descriptor.release();
}

bool may_have(int fd) {
  return static_cast<size_t>(fd) < kMaxDescriptors &&
         std::atomic_ref(marks[fd]).load(std::memory_order_relaxed) != 0;
}

std::optional<std::shared_ptr<DeviceFile>> find(int fd) {
  // A child of vfork() may use its parent's table, so long as it changes nothing there.
  Table* current = may_have(fd) ? table.load() : nullptr;
  if (current == nullptr) return std::nullopt;
  std::unique_lock lock(current->mutex);
  const uint32_t mark = std::atomic_ref(marks[fd]);
  const auto place = current->files.find(fd);
  std::shared_ptr<DeviceFile> file = place != current->files.end() ? place->second : nullptr;
  lock.unlock();
  if (mark != 0 && mark == mark_for(fd)) return file;
  // It was closed in a way that we do not see, and the number now means something else.
  note_closing(fd);
  return std::nullopt;
}

void note_duplicate(int original, int copy) {
  Table* own = own_table();
  if (own == nullptr) return;
  if (auto file = find(original)) {
    replace(*own, copy, mark_for(copy), std::move(*file));
  } else {
    note_closing(copy);
  }
}

void note_closing(int fd) {
  if (Table* own = may_have(fd) ? own_table() : nullptr) replace(*own, fd, 0, nullptr);
}

/// The marks stay, and the new table is made without allocating.
void forget_after_fork() {
  alignas(Table) static std::array<std::byte, sizeof(Table)> room;
  if (table != nullptr) table = new (room.data()) Table(static_cast<pid_t>(os::sys(SYS_getpid)));
}

}  // namespace device_files
}  // namespace verbatim::driver
