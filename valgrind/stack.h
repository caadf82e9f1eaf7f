// SPDX-License-Identifier: GPL-2.0-or-later
#pragma once

#include "core.h"

namespace verbatim::observer {

/// Where the running thread is. Translated code gives this, since it leaves the registers behind.
struct Position {
  uint64_t instruction;
  uint64_t stack_pointer;

  static Position of(Slot thread) { return {VG_(get_IP)(thread), VG_(get_SP)(thread)}; }
};

struct Stack {
  uint32_t depth;
  std::array<uint64_t, trace::kMaxFrames> frames;

  static Stack at(Slot thread, Position position) {
    const Position stored = Position::of(thread);
    Stack stack;
    stack.depth = VG_(get_StackTrace_with_deltas)(
        thread, stack.frames.data(), stack.frames.size(), nullptr, nullptr,
        static_cast<Word>(position.instruction - stored.instruction),
        static_cast<Word>(position.stack_pointer - stored.stack_pointer));
    return stack;
  }
  static Stack of(Slot thread) { return at(thread, Position::of(thread)); }

  bool has_same_callers(const Stack& other) const {
    for (uint32_t index = 1; index < depth; ++index) {
      if (frames[index] != other.frames[index]) return false;
    }
    return depth == other.depth;
  }
};

}  // namespace verbatim::observer
