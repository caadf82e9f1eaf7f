// SPDX-License-Identifier: GPL-2.0-or-later
#pragma once

#include <optional>

#include "core.h"

/// Keys for what processes synchronise through in the kernel. Where the two ends cannot be matched
/// up, as with datagrams, all of a kind share one key, which may hide a race but invents none.
namespace verbatim::observer {

inline constexpr trace::SyncKey kConnectionKey{4};
/// File locks, message queues and System V semaphores.
inline constexpr trace::SyncKey kKernelObjectKey{5};
/// What an io_uring does cannot be seen. So whoever submits to one releases to all who acquire
/// through the kernel, and whoever looks at one acquires all that was released through it.
inline constexpr trace::SyncKey kIoRingKey{6};
inline constexpr trace::SyncKey kAnyReleaseKey{7};

void release(Slot thread, std::optional<trace::SyncKey> key);
void acquire(Slot thread, std::optional<trace::SyncKey> key);

/// One direction of a descriptor, for the length of a system call.
class Endpoint {
 public:
  /// Releases and acquires nothing.
  Endpoint() = default;
  /// The bytes of a stream are `counted` if the call will move the next ones, and say how many.
  static Endpoint begin_send(Slot thread, uint64_t fd, bool counted);
  static Endpoint begin_read(Slot thread, uint64_t fd, bool counted);

  /// For what the thread has done since the send began.
  void release_more(Slot thread) const;
  void end_send(Slot thread, uint64_t bytes) const;

  /// Acquires whoever sent the next bytes, or everyone.
  void see(Slot thread, uint64_t bytes) const;
  void see_all(Slot thread) const;
  void end_read(Slot thread, uint64_t bytes) const;

 private:
  enum Kind : uint8_t { kUncounted, kPipe, kUnix, kTcp };

  Endpoint(uint64_t fd, bool sends, bool counted);
  void find_socket(bool sends);
  uint32_t queue_length(uint64_t request) const;
  void read_step(Slot thread, trace::Transfer::Step step, uint64_t bytes) const;

  uint64_t fd_ = 0;
  /// None for a terminal or another device.
  std::optional<trace::SyncKey> key_;
  /// Where else a sender may have released.
  std::optional<trace::SyncKey> other_key_;
  Kind kind_ = kUncounted;
  uint32_t inode_ = 0;
  uint32_t waiting_ = 0;
};

/// Whether it has no file, and is of this kind, such as "[signalfd]".
bool is_anonymous(uint64_t fd, std::string_view kind);
bool is_listening(uint64_t fd);
/// Of a stream, how many bytes make it ready to read.
uint64_t low_water_mark(uint64_t fd);
/// For making or removing a file as a signal to others. None if the path cannot be read.
std::optional<trace::SyncKey> key_of_path(uint64_t path);

/// Where a file's first byte is among all shared memory.
uint64_t place_of_file(uint64_t device, uint64_t inode);
/// Where the queues of every io_uring are.
inline constexpr Span kIoRingPlaces{0, uint64_t{1} << 32};

}  // namespace verbatim::observer
