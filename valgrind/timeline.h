// SPDX-License-Identifier: GPL-2.0-or-later
#pragma once

#include "stack.h"

namespace verbatim::observer {

struct ToolSystem {
  template <class... Args>
  static long call(long number, Args... args) {
    return call_kernel(number, args...);
  }
  static trace::CodePlace locate(uint64_t address);
};

/// A moment in a timeline. Zero is none.
struct Stamp {
  trace::ThreadId thread;
  uint32_t epoch;
};

/// One thread's events.
///
/// On x86 any store may be a release and any load an acquire. So each store is stamped with its
/// thread's epoch, and a thread that meets another's stamp acquires that epoch. An epoch is
/// released only if a stamp bears it, and one in which nothing happened is the same as the one
/// before.
class Timeline {
 public:
  /// With no stream, everything is dropped.
  explicit Timeline(trace::Stream* stream);

  template <class Body>
  void write(const Body& body, const Stack* stack = nullptr) {
    write({Body::kKind, stack != nullptr, std::as_bytes(std::span(&body, 1)), {}}, stack);
  }
  void write(const trace::Appendix& record, const Stack* stack);

  /// Notes that an access has been made, which will be written before the epoch ends.
  void expect_access() { has_news_ = true; }
  void write_access(const trace::Accessed& access, const Stack& stack);

  /// Stands for everything up to the next end_epoch().
  Stamp stamp() {
    stamped_ |= has_news_;
    return {ring_.thread(), has_news_ ? epoch_ : epoch_ - 1};
  }
  bool is_stamped() const { return stamped_; }
  void end_epoch();

  bool knows(Stamp stamp) const {
    const Stamp known = known_[index_of(stamp)];
    return stamp.thread == ring_.thread() || stamp.thread == trace::ThreadId{} ||
           (known.thread == stamp.thread && static_cast<int32_t>(known.epoch - stamp.epoch) >= 0);
  }
  void acquire(Stamp stamp);

  void close() { ring_.close(); }

 private:
  static constexpr uint32_t kKnown = 256;
  static uint32_t index_of(Stamp stamp) { return static_cast<uint32_t>(stamp.thread) % kKnown; }

  trace::RingWriter<ToolSystem> ring_;
  uint32_t epoch_ = 1;
  bool has_news_ = true;
  bool stamped_ = false;
  std::array<Stamp, kKnown> known_{};
};

}  // namespace verbatim::observer
