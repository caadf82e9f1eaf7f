#pragma once

#include <array>
#include <bit>
#include <deque>
#include <map>
#include <utility>

#include "model/nic/work.h"
#include "os/likely.h"

namespace verbatim::model {

/// What can be in a Line.
struct Link {
  Link* next = nullptr;
};

/// Something that is to happen. Each object of the model is its own next event, and while it waits
/// for something else it is in one Line instead.
struct Event : Link {
  enum class Kind : uint8_t {
    // Of a Packet that has waited for a context. Most wait for a QPC, and their kind also tells
    // the Stage, which saves a branch that no predictor could learn.
    kQpcToIssue,
    kQpcToServe,
    kQpcToRespond,
    kCqcAnswer,
    kMptAnswer,
    kMttAnswer,
    // Of a Message, an Adapter and a Packet.
    kDoorbell,
    kTurn,
    kRequest,
    kResponse,
    kCompletion,
    // Of a Thread.
    kWake,
  };

  Picoseconds at = 0;
  Kind kind{};
};

/// Starts to load an object that is soon needed, since the model's do not all fit in the nearest
/// cache. Any address is harmless. GCC drops the call of a function that only prefetches, so all
/// such are forced in line.
template <uintptr_t kHotBytes = 192>
[[gnu::always_inline]] inline void prefetch(const Link* object) {
#pragma GCC unroll 3
  for (uintptr_t offset = 0; offset < kHotBytes; offset += 64) {
    __builtin_prefetch(std::bit_cast<const void*>(std::bit_cast<uintptr_t>(object) + offset));
  }
}

/// Keeps a rare way out of the code of the usual one, which leaves that more registers.
[[gnu::noinline, gnu::flatten]] auto out_of_line(auto call) { return call(); }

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

  /// Takes no branch, for a condition that no predictor could learn.
  void push_if(bool wanted, Item& item) {
    *end_ = &item;
    end_ = std::array{end_, &item.next}[wanted];
  }

  void push_front(Item& item) {
    if (empty()) return push(item);
    item.next = std::exchange(first_, &item);
  }

  /// Moves all of `other` to the end.
  void take(Line& other) {
    if (other.empty()) return;
    *end_ = other.first_;
    end_ = std::exchange(other.end_, &other.first_);
  }

  Item& pop() {
    Item& item = front();
    first_ = item.next;
    // Written to compile without a branch, since no predictor could learn this one.
    end_ = end_ == &item.next ? &first_ : end_;
    return item;
  }

 private:
  Link* first_ = nullptr;
  /// The link that is to point to the next item. Until then it means nothing.
  Link** end_ = &first_;
};

/// Objects that keep their addresses, and are used again as they were left.
template <class Item>
class Pool {
 public:
  Item& take() {
    if (UNLIKELY(free_ == nullptr)) return make();
    return static_cast<Item&>(*std::exchange(free_, free_->next));
  }
  void give_back(Item& item) { item.next = std::exchange(free_, &item); }

 private:
  [[gnu::noinline]] Item& make() { return items_.emplace_back(); }

  std::deque<Item> items_;
  Link* free_ = nullptr;
};

/// The simulated clock and its events. Those of the present span of 16 ticks are in one list, so
/// the next is known early and can be prefetched. A wheel has a list for each tick after that, and
/// the far future waits unsorted.
///
/// Events within one tick of 16 ns run in the order in which they were scheduled, each at its own
/// exact time.
class Calendar {
 public:
  Calendar();
  Calendar(const Calendar&) = delete;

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
    auto& event = static_cast<Event&>(*std::exchange(due_, due_->next));
    now_ = event.at;
    prefetch(due_);
    return event;
  }

 private:
  static constexpr uint64_t kTick = 1 << 14;
  static constexpr uint64_t kSpanTicks = 16;
  static constexpr uint64_t kSpan = kSpanTicks * kTick;
  static constexpr uint64_t kSpans = 512;
  static constexpr uint64_t kTicks = kSpans * kSpanTicks;
  /// The wheel has room for the rest of the present epoch and the whole of the next.
  static constexpr uint64_t kEpoch = kSpans / 2 * kSpan;
  /// A byte is the quickest to set, and one instruction gathers the top bits of a span's.
  enum class Occupied : uint8_t { kNo, kYes = 0x80 };

  void place(Event& event) {
    if (UNLIKELY(event.at - span_end_ >= reach_)) return place_off_wheel(event);
    const uint64_t tick = event.at / kTick % kTicks;
    *std::exchange(ends_[tick], &event.next) = &event;
    occupied_[tick] = Occupied::kYes;
  }
  /// In the present span, or past the reach.
  void place_off_wheel(Event& event);
  void put_off(Event& event);
  /// A bit for each of its ticks that has events.
  uint32_t ticks_of(uint64_t span) const;
  /// How many come next on the wheel.
  uint64_t empty_spans() const;
  void open_next_span();
  void skip_empty_spans();
  void turn_wheel(uint64_t span_end);
  void take_in_later();

  Picoseconds now_ = 0;
  uint64_t span_end_ = 0;
  /// How far past that the wheel goes.
  uint64_t reach_ = 2 * kEpoch;
  /// The present span's list, and where each of its ticks ends in that.
  Link* due_ = nullptr;
  uint32_t due_ticks_ = 0;
  std::array<Link**, kSpanTicks> due_ends_{};
  /// By epoch.
  std::map<uint64_t, Line<Event>> later_;
  /// The wheel. Each tick's list has a first event, and a link that is to point to its next.
  std::array<Occupied, kTicks> occupied_{};
  std::array<Link*, kTicks> firsts_{};
  std::array<Link**, kTicks> ends_{};
};

}  // namespace verbatim::model
