// SPDX-License-Identifier: GPL-2.0-or-later
#include "channels.h"

#include "threads.h"
#include "unix_peers.h"

namespace verbatim::observer {
namespace {

using trace::mix;
using trace::SyncKey;
using trace::Transfer;

/// For what is sent on a Unix stream whose other end is not known.
constexpr SyncKey kUnixStreamKey{8};

/// How an IPv4 address and an IPv6 one both begin.
struct SocketName {
  uint16_t family;
  uint16_t port;
};

SocketName name_of(long call, uint64_t fd) {
  SocketName name{};
  uint32_t size = sizeof name;
  call_kernel(call, fd, &name, &size);
  return name;
}

int socket_option(uint64_t fd, int name) {
  int value = 0;
  uint32_t size = sizeof value;
  call_kernel(SYS_getsockopt, fd, VKI_SOL_SOCKET, name, &value, &size);
  return value;
}

/// A named pipe drops its bytes whenever nobody has it open, so those cannot be counted.
bool is_unnamed_pipe(uint64_t fd) {
  constexpr long kPipeFileSystem = 0x50495045;
  vki_statfs system{};
  return call_kernel(SYS_fstatfs, fd, &system) == 0 && system.f_type == kPipeFileSystem;
}

void write_release(Slot thread, const trace::Released& event) {
  timeline_of(thread).write(event);
  timeline_of(thread).write(trace::Released{kAnyReleaseKey});
}

}  // namespace

void release(Slot thread, std::optional<SyncKey> key) {
  if (key) write_release(thread, trace::Released{*key});
}

void acquire(Slot thread, std::optional<SyncKey> key) {
  if (!key) return;
  timeline_of(thread).write(trace::Acquired{*key});
  timeline_of(thread).write(trace::Acquired{kIoRingKey});
}

Endpoint::Endpoint(uint64_t fd, bool sends, bool counted) : fd_(fd) {
  vg_stat status{};
  if (VG_(fstat)(static_cast<Int>(fd), &status) != 0 || VKI_S_ISCHR(status.mode)) return;
  key_ = SyncKey{place_of_file(status.dev, status.ino)};
  inode_ = status.ino;
  if (VKI_S_ISSOCK(status.mode)) {
    find_socket(sends);
  } else if (VKI_S_ISFIFO(status.mode) && is_unnamed_pipe(fd)) {
    kind_ = kPipe;
  } else if ((status.mode & VKI_S_IFMT) == 0) {
    if (is_anonymous(fd, "[signalfd]")) key_ = kSignalKey;
    if (is_anonymous(fd, "[pidfd]")) key_ = kHangUpKey;
    if (is_anonymous(fd, "[io_uring]")) key_ = kAnyReleaseKey;
  }
  if (!counted) kind_ = kUncounted;
}

/// A stream is known by the end that reads it.
void Endpoint::find_socket(bool sends) {
  const SocketName own = name_of(SYS_getsockname, fd_);
  const uint64_t family = own.family == VKI_AF_INET6 ? VKI_AF_INET : own.family;
  key_ = SyncKey{mix(family + 1)};
  if (socket_option(fd_, VKI_SO_TYPE) != VKI_SOCK_STREAM) return;
  if (family == VKI_AF_UNIX) {
    const uint32_t reader = sends ? unix_peer_of(inode_) : inode_;
    key_ = reader != 0 ? SyncKey{place_of_file(VKI_AF_UNIX, reader)} : kUnixStreamKey;
    other_key_ = kUnixStreamKey;
    if (reader != 0) kind_ = kUnix;
  } else if (family == VKI_AF_INET) {
    // A connection that has been reset has no peer, but may still have data.
    const uint64_t peer = name_of(SYS_getpeername, fd_).port;
    const uint64_t ports = sends ? peer << 32 | own.port : uint64_t{own.port} << 32 | peer;
    key_ = peer != 0 ? SyncKey{mix(ports)} : kHangUpKey;
    if (peer != 0) kind_ = kTcp;
  }
}

uint32_t Endpoint::queue_length(uint64_t request) const {
  uint32_t bytes = 0;
  call_kernel(SYS_ioctl, fd_, request, &bytes);
  return bytes;
}

Endpoint Endpoint::begin_send(Slot thread, uint64_t fd, bool counted) {
  const Endpoint end(fd, true, counted);
  if (end.kind_ == kUncounted) return release(thread, end.key_), end;
  write_release(thread,
                trace::Released{*end.key_, {.step = Transfer::kBegins, .inode = end.inode_}});
  return end;
}

void Endpoint::release_more(Slot thread) const {
  if (kind_ == kUncounted) return release(thread, key_);
  write_release(thread, trace::Released{*key_, {Transfer::kContinues}});
}

void Endpoint::end_send(Slot thread, uint64_t bytes) const {
  constexpr uint64_t kNotYetSent = 0x894b;  // SIOCOUTQNSD
  if (kind_ == kUncounted) return;
  const uint32_t held_back = kind_ == kTcp ? queue_length(kNotYetSent) : 0;
  timeline_of(thread).write(
      trace::Released{*key_, {Transfer::kEnds, static_cast<uint32_t>(bytes), held_back, inode_}});
}

void Endpoint::read_step(Slot thread, Transfer::Step step, uint64_t bytes) const {
  Timeline& timeline = timeline_of(thread);
  timeline.write(trace::Acquired{*key_, {step, static_cast<uint32_t>(bytes), waiting_}});
  if (bytes == 0) return;
  if (other_key_) timeline.write(trace::Acquired{*other_key_});
  timeline.write(trace::Acquired{kIoRingKey});
}

Endpoint Endpoint::begin_read(Slot thread, uint64_t fd, bool counted) {
  Endpoint end(fd, false, counted);
  if (end.kind_ == kUncounted) return end;
  end.read_step(thread, Transfer::kBegins, 0);
  end.waiting_ = end.queue_length(VKI_FIONREAD);
  return end;
}

void Endpoint::see(Slot thread, uint64_t bytes) const {
  kind_ == kUncounted ? see_all(thread) : read_step(thread, Transfer::kContinues, bytes);
}

void Endpoint::see_all(Slot thread) const {
  acquire(thread, key_);
  acquire(thread, other_key_);
}

void Endpoint::end_read(Slot thread, uint64_t bytes) const {
  if (kind_ != kUncounted) return read_step(thread, Transfer::kEnds, bytes);
  if (bytes > 0) see_all(thread);
}

bool is_anonymous(uint64_t fd, std::string_view kind) {
  std::array<char, 32> path{};
  std::array<char, 32> link{};
  VG_(snprintf)(path.data(), path.size(), "/proc/self/fd/%d", static_cast<int>(fd));
  call_kernel(SYS_readlink, path.data(), link.data(), link.size() - 1);
  const std::string_view name = link.data();
  return name.starts_with("anon_inode:") && name.ends_with(kind);
}

bool is_listening(uint64_t fd) {
  constexpr int kAcceptsConnections = 30;  // SO_ACCEPTCONN
  return socket_option(fd, kAcceptsConnections) != 0;
}

uint64_t low_water_mark(uint64_t fd) {
  constexpr int kLowWaterMark = 18;  // SO_RCVLOWAT
  return std::max(1, socket_option(fd, kLowWaterMark));
}

uint64_t place_of_file(uint64_t device, uint64_t inode) {
  return mix(mix(device) ^ inode) & ~uint64_t{VKI_PAGE_SIZE - 1};
}

/// By its last part alone, since the folder has many spellings.
std::optional<SyncKey> key_of_path(uint64_t path) {
  constexpr uint64_t kEmpty = 0x70617468;
  uint64_t hash = kEmpty;
  for (uint64_t next = path;; ++next) {
    const bool new_page = next == path || next % VKI_PAGE_SIZE == 0;
    if (new_page && !VG_(am_is_valid_for_client)(next, 1, VKI_PROT_READ)) return std::nullopt;
    const uint8_t letter = *reinterpret_cast<const uint8_t*>(next);
    if (letter == 0) return SyncKey{hash};
    hash = letter == '/' ? kEmpty : mix(hash ^ letter);
  }
}

}  // namespace verbatim::observer
