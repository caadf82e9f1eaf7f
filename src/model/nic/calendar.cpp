#include "model/nic/calendar.h"

#include <emmintrin.h>

#include <algorithm>
#include <bit>

namespace verbatim::model {

Calendar::Calendar() {
  for (uint64_t tick = 0; tick < kTicks; ++tick) ends_[tick] = &firsts_[tick];
}

[[gnu::noinline]] void Calendar::place_off_wheel(Event& event) {
  if (uint64_t(event.at) >= span_end_) return put_off(event);
  const uint64_t tick = event.at % kSpan / kTick;
  const bool is_first =
      due_ == nullptr || uint64_t(static_cast<Event*>(due_)->at) % kSpan / kTick > tick;
  Link** link = is_first ? &due_ : due_ends_[std::bit_width(due_ticks_ % (2U << tick)) - 1];
  event.next = std::exchange(*link, &event);
  due_ends_[tick] = &event.next;
  due_ticks_ |= 1U << tick;
}

[[gnu::noinline]] void Calendar::put_off(Event& event) { later_[event.at / kEpoch].push(event); }

uint32_t Calendar::ticks_of(uint64_t span) const {
  const void* bytes = &occupied_[span % kSpans * kSpanTicks];
  return _mm_movemask_epi8(_mm_loadu_si128(static_cast<const __m128i*>(bytes)));
}

uint64_t Calendar::empty_spans() const {
  uint64_t spans = 0;
  while (spans < kSpans && ticks_of(span_end_ / kSpan + spans) == 0) ++spans;
  return spans;
}

[[gnu::noinline, gnu::flatten]] void Calendar::open_next_span() {
  if (ticks_of(span_end_ / kSpan) == 0) skip_empty_spans();
  due_ticks_ = ticks_of(span_end_ / kSpan);
  const uint64_t first = span_end_ / kSpan % kSpans * kSpanTicks;
  std::fill_n(&occupied_[first], kSpanTicks, Occupied::kNo);
  Link** end = &due_;
  for (unsigned ticks = due_ticks_; ticks != 0; ticks &= ticks - 1) {
    const uint64_t tick = std::countr_zero(ticks);
    *end = firsts_[first + tick];
    due_ends_[tick] = end = std::exchange(ends_[first + tick], &firsts_[first + tick]);
  }
  *end = nullptr;
  turn_wheel(span_end_ + kSpan);
}

[[gnu::noinline]] void Calendar::skip_empty_spans() {
  uint64_t spans = empty_spans();
  if (spans == kSpans) {
    turn_wheel(later_.begin()->first * kEpoch);
    spans = empty_spans();
  }
  span_end_ += spans * kSpan;
}

void Calendar::turn_wheel(uint64_t span_end) {
  span_end_ = span_end;
  reach_ = 2 * kEpoch - span_end % kEpoch;
  if (UNLIKELY(!later_.empty())) take_in_later();
}

[[gnu::noinline]] void Calendar::take_in_later() {
  while (!later_.empty() && later_.begin()->first * kEpoch < span_end_ + reach_) {
    for (Line<Event>& line = later_.begin()->second; !line.empty();) place(line.pop());
    later_.erase(later_.begin());
  }
}

}  // namespace verbatim::model
