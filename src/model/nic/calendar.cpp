#include "model/nic/calendar.h"

#include <bit>

namespace verbatim::model {

[[gnu::noinline]] void Calendar::place_off_wheel(Event& event) {
  if (uint64_t(event.at) >= span_end_) return put_off(event);
  const uint64_t tick = event.at % kSpan / kTick;
  const bool is_first = due_ == nullptr || event.at / kTick < due_->at / kTick;
  Event** link = is_first ? &due_ : due_ends_[std::bit_width(due_ticks_ % (2U << tick)) - 1];
  event.next = std::exchange(*link, &event);
  due_ends_[tick] = &event.next;
  due_ticks_ |= 1U << tick;
}

[[gnu::noinline]] void Calendar::put_off(Event& event) {
  later_.emplace(event.at, ++serial_, &event);
}

uint64_t Calendar::empty_spans() const {
  uint64_t spans = 0;
  while (spans < kSpans && occupied_[(span_end_ / kSpan + spans) % kSpans] == 0) ++spans;
  return spans;
}

[[gnu::noinline]] void Calendar::open_next_span() {
  const uint64_t skipped = empty_spans();
  const uint64_t span =
      skipped < kSpans ? span_end_ / kSpan + skipped : std::get<0>(later_.top()) / kSpan;
  span_end_ = (span + 1) * kSpan;
  due_ticks_ = std::exchange(occupied_[span % kSpans], 0);
  Event** end = &due_;
  for (unsigned ticks = due_ticks_; ticks != 0; ticks &= ticks - 1) {
    const unsigned tick = std::countr_zero(ticks);
    due_ends_[tick] = end = wheel_[span % kSpans * kSpanTicks + tick].move_to(end);
  }
  *end = nullptr;
  for (; !later_.empty() && uint64_t(std::get<0>(later_.top())) < span_end_ + kReach;
       later_.pop()) {
    place(*std::get<Event*>(later_.top()));
  }
}

}  // namespace verbatim::model
