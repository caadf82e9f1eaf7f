#pragma once

#include "check/clock.h"
#include "trace/cpu_events.h"

namespace verbatim::check {

/// What has been released under one key.
///
/// On a byte stream a read acquires the sends that start before the last byte that it took. A
/// send's start is never put too late, nor a read's end too early, so no order is lost.
class Channel {
 public:
  void release(const trace::Transfer& send, const Clock& sender);
  /// Returns false for a step that can bring no news.
  bool acquire(const trace::Transfer& read, Clock& reader);
  void acquire_all(Clock& reader) const;

 private:
  /// Any more join the last.
  static constexpr size_t kMaxSends = 16;

  struct Send {
    uint64_t start;
    Clock clock;
  };

  void begin_send(uint32_t inode);
  void end_send(const trace::Transfer& send);

  /// For every reader.
  Clock released_;
  /// Those that no read has come to, oldest first.
  std::vector<Send> sends_;
  uint32_t inode_ = 0;

  // Calls that have begun and not ended.
  uint32_t sending_ = 0;
  uint32_t reading_ = 0;

  // Places in the stream, by the calls that have ended.
  uint64_t sent_ = 0;
  uint64_t delivered_ = 0;
  uint64_t delivered_before_read_ = 0;
  uint64_t taken_ = 0;
};

}  // namespace verbatim::check
