#pragma once

#include <array>
#include <bit>
#include <deque>
#include <queue>
#include <tuple>
#include <utility>
#include <vector>

#include "model/nic/work.h"
#include "os/likely.h"

namespace verbatim::model {

/// Something that is to happen. Each object of the model is its own next event, and while it waits
/// for something else it is in one Line instead.
struct Event {
  enum class Kind : uint8_t {
    // Of a Message, an Adapter and a Packet.
    kDoorbell,
    kTurn,
    kRequest,
    kResponse,
    kFetched,
    kAnswered,
    kCompletion,
    // Of a Thread.
    kWake,
    kClearRung,
    kClearPolled,
    kClearWritten,
  };

  Event* next = nullptr;
  Picoseconds at = 0;
  Kind kind{};
};

/// Starts to load an object that is soon needed, since the model's do not all fit in the nearest
/// cache. Any address is harmless.
inline void prefetch(const Event* object) {
  constexpr uintptr_t kHotBytes = 192;
#pragma GCC unroll 3
  for (uintptr_t offset = 0; offset < kHotBytes; offset += 64) {
    __builtin_prefetch(std::bit_cast<const void*>(std::bit_cast<uintptr_t>(object) + offset));
  }
}

/// First in, first out, through the items' own `next`.
template <class Item>
class Line {
 public:
  Line() = default;
  Line(const Line&) = delete;
  Line& operator=(const Line&) = delete;

  bool empty() const { return end_ == &first_; }
  Item& front() const { return static_cast<Item&>(*first_); }

  void push(Item& item) { *std::exchange(end_, &item.next) = &item; }

  void push_front(Item& item) {
    if (empty()) return push(item);
    item.next = std::exchange(first_, &item);
  }

  /// Moves all of `other` to the end.
  void take(Line& other) {
    if (!other.empty()) end_ = other.move_to(end_);
  }

  /// Hangs its items, of which there must be some, on `link`. Gives the link after them.
  Event** move_to(Event** link) {
    *link = first_;
    return std::exchange(end_, &first_);
  }

  Item& pop() {
    Item& item = front();
    first_ = item.next;
    // Written to compile without a branch, since no predictor could learn this one.
    end_ = end_ == &item.next ? &first_ : end_;
    return item;
  }

 private:
  Event* first_ = nullptr;
  /// The link that is to point to the next item. Until then it means nothing.
  Event** end_ = &first_;
};

/// Objects that keep their addresses, and are used again as they were left.
template <class Item>
class Pool {
 public:
  Item& take() {
    if (UNLIKELY(free_ == nullptr)) return items_.emplace_back();
    return static_cast<Item&>(*std::exchange(free_, free_->next));
  }
  void give_back(Item& item) { item.next = std::exchange(free_, &item); }

 private:
  std::deque<Item> items_;
  Event* free_ = nullptr;
};

/// The simulated clock and its events. Those of the present span of 16 ticks are in one list, so
/// the next is known early and can be prefetched. A wheel has a line for each tick after that, and
/// a heap has the far future.
///
/// Events within one tick of 16 ns run in the order in which they were scheduled, each at its own
/// exact time.
class Calendar {
 public:
  Picoseconds now() const { return now_; }
  bool empty() const { return due_ == nullptr && later_.empty() && empty_spans() == kSpans; }

  /// `at` is not before now().
  void schedule(Event& event, Event::Kind kind, Picoseconds at) {
    event.kind = kind;
    event.at = at;
    place(event);
  }

  /// Takes the next event, of which there must be one, and moves the clock to it.
  Event& advance() {
    if (UNLIKELY(due_ == nullptr)) open_next_span();
    Event& event = *std::exchange(due_, due_->next);
    now_ = event.at;
    prefetch(due_);
    return event;
  }

 private:
  /// A bit for each tick of a span that has events.
  using Ticks = uint16_t;
  static constexpr uint64_t kTick = 1 << 14;
  static constexpr uint64_t kSpanTicks = 16;
  static constexpr uint64_t kSpan = kSpanTicks * kTick;
  static constexpr uint64_t kSpans = 512;
  static constexpr uint64_t kReach = kSpans * kSpan;
  using Later = std::tuple<Picoseconds, uint64_t, Event*>;

  void place(Event& event) {
    if (UNLIKELY(event.at - span_end_ >= kReach)) return place_off_wheel(event);
    const uint64_t tick = event.at % kReach / kTick;
    wheel_[tick].push(event);
    occupied_[tick / kSpanTicks] |= 1U << tick % kSpanTicks;
  }
  void place_off_wheel(Event& event);
  void put_off(Event& event);
  /// How many come next on the wheel.
  uint64_t empty_spans() const;
  void open_next_span();

  Picoseconds now_ = 0;
  uint64_t span_end_ = kSpan;
  /// The present span's list, and where each of its ticks ends in that.
  Event* due_ = nullptr;
  Ticks due_ticks_ = 0;
  std::array<Event**, kSpanTicks> due_ends_{};
  uint64_t serial_ = 0;
  std::priority_queue<Later, std::vector<Later>, std::greater<>> later_;
  std::array<Ticks, kSpans> occupied_{};
  std::array<Line<Event>, kSpans * kSpanTicks> wheel_{};
};

}  // namespace verbatim::model
