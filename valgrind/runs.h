// SPDX-License-Identifier: GPL-2.0-or-later
#pragma once

#include "timeline.h"

namespace verbatim::observer {

/// Where the accesses that are being added were made. They are all in one call of one function.
class Caller {
 public:
  /// `exit` is the address that a call or a return leads back to, or else any in the function.
  Caller(Slot thread, Position position, uint64_t exit)
      : thread_(thread),
        position_(position),
        signature_(trace::mix(exit) ^ position.stack_pointer) {}

  /// Equal signatures mean equal stacks, which saves unwinding.
  uint64_t signature() const { return signature_; }
  const Stack& stack() {
    if (!std::exchange(unwound_, true)) stack_ = Stack::at(thread_, position_);
    return stack_;
  }

 private:
  Slot thread_;
  Position position_;
  uint64_t signature_;
  bool unwound_ = false;
  Stack stack_;
};

struct Access {
  uint64_t instruction;
  Span bytes;
  uint8_t width;
  trace::Accessed::Type type;
};

/// Gathers the running thread's accesses to registered memory into runs.
class Runs {
 public:
  void add(const Access& access, Caller& caller, Timeline& timeline);
  bool empty() const { return count_ == 0; }
  void flush(Timeline& timeline);

 private:
  struct Run {
    Span bytes;
    uint32_t count;
    uint8_t width;
    trace::Accessed::Type type;
    uint64_t signature;
    Stack stack;
  };
  /// The last run of an instruction, which may have been flushed since.
  struct Site {
    uint64_t instruction;
    uint64_t flushes;
    uint32_t run;
    Span bytes;
  };

  bool extend(uint32_t index, const Access& access, Caller& caller);

  std::array<Run, 128> runs_;
  std::array<Site, 1024> sites_;
  uint32_t count_;
  uint32_t latest_;
  /// The last run that may be polling a flag. What follows it must not join a run before it.
  uint32_t barrier_;
  uint64_t flushes_;
};

}  // namespace verbatim::observer
