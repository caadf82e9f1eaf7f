// SPDX-License-Identifier: GPL-2.0-or-later
#include "timeline.h"

namespace verbatim::observer {
namespace {

/// Keys are reused to bound their number. Whoever acquires an older epoch gets a later one too.
constexpr uint32_t kEpochKeys = 64;

trace::SyncKey key_of(Stamp stamp) {
  return trace::SyncKey{static_cast<uint64_t>(stamp.thread) << 32 | stamp.epoch % kEpochKeys};
}

}  // namespace

trace::CodePlace ToolSystem::locate(uint64_t address) {
  const DebugInfo* file = VG_(find_DebugInfo)(VG_(current_DiEpoch)(), address);
  if (file == nullptr) return {{}, address};
  return {VG_(DebugInfo_get_filename)(file), address - VG_(DebugInfo_get_text_bias)(file)};
}

Timeline::Timeline(trace::Stream* stream) {
  if (stream != nullptr) ring_.open(*stream);
}

void Timeline::write(const trace::Appendix& record, const Stack* stack) {
  end_epoch();
  has_news_ = true;
  const uint16_t id =
      stack != nullptr ? ring_.define_stack({stack->frames.data(), stack->depth}) : 0;
  ring_.append(record.kind, record.body, id, record.tail);
}

void Timeline::write_access(const trace::Accessed& access, const Stack& stack) {
  ring_.append(access, ring_.define_stack({stack.frames.data(), stack.depth}));
}

void Timeline::end_epoch() {
  if (!stamped_) return;
  ring_.append(trace::Released{key_of({ring_.thread(), epoch_++})});
  stamped_ = has_news_ = false;
}

void Timeline::acquire(Stamp stamp) {
  known_[index_of(stamp)] = stamp;
  write(trace::Acquired{key_of(stamp)});
}

}  // namespace verbatim::observer
