#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdint>

#include "nic/contexts/contexts.h"
#include "os/clock.h"
#include "os/interleave.h"
#include "os/likely.h"

namespace verbatim::nic {

/// A completion that packs into 16 bytes, so that one instruction publishes it whole. The consumer
/// looks up the rest, such as wr_id, by `queue` and `slot`.
struct Completion {
  enum Kind : uint8_t {
    kSend,
    kReceive,
    /// A receive whose sender died holding it. That sender may have completed it already, so
    /// `immediate` gives its place in the queue, by which the consumer can tell.
    kAbandoned,
  };

  /// In a send's flags: see complete_ahead().
  static constexpr uint8_t kAhead = 1;

  uint8_t opcode = 0;
  uint16_t slot = 0;
  uint32_t queue = 0;  ///< A ContextId.
  uint8_t status = 0;
  uint8_t flags = 0;
  Kind kind = kSend;
  uint32_t bytes = 0;
  uint32_t immediate = 0;

  /// Only a successful receive may have one.
  bool has_immediate() const {
    return kind == kReceive && (flags & (IBV_WC_WITH_IMM | IBV_WC_WITH_INV)) != 0;
  }
};

/// A completion queue: many producers in any process, and one consumer. A producer that is
/// stopped or killed at any instruction leaves no gap and holds up nobody.
class CompletionRing {
 public:
  struct Header {
    /// Producers' guesses, which are always checked. A processor fetches lines in pairs, so the
    /// consumer's is not in theirs.
    alignas(os::kLineBytes) std::atomic<uint32_t> tail_hint;
    std::atomic<uint32_t> head_hint;
    std::atomic<bool> overrun;
    alignas(2 * os::kLineBytes) std::atomic<uint32_t> head;
    alignas(2 * os::kLineBytes) std::atomic<uint32_t> arming;  ///< See notification.h.
  };

  static constexpr uint64_t kHeaderBytes = sizeof(Header);

  static uint64_t bytes_for(const CqPlace& place) {
    return kHeaderBytes + place.entries * (sizeof(Slot) + (place.timestamps ? 8 : 0));
  }

  CompletionRing() = default;
  /// `place.entries` is a power of two, and more than the capacity.
  CompletionRing(std::byte* memory, const CqPlace& place)
      : memory_(memory),
        mask_(place.entries - 1),
        capacity_(mask_ - place.withheld),
        shift_(std::countr_zero(place.entries)),
        timestamps_(place.timestamps) {}

  Header& header() const { return *reinterpret_cast<Header*>(memory_); }

  uint32_t capacity() const { return capacity_; }
  /// Exact only while nobody is at work on the ring.
  uint32_t likely_room() const {
    return capacity_ - std::min(header().tail_hint - header().head, capacity_);
  }

  /// Starts to take the next slot's line from a polling consumer, for a push() that is coming.
  void prepare_push() const {
    __builtin_prefetch(&slot(header().tail_hint.load(std::memory_order_relaxed)), 1);
  }

  /// Returns false if the ring is full. Acts as a full fence otherwise.
  bool push(Completion completion) const {
    // A copy stays in registers across atomic operations, and the first step nearly always does it.
    const CompletionRing ring = *this;
    uint32_t position = ring.header().tail_hint.load(std::memory_order_relaxed);
    return LIKELY(!ring.timestamps_ && ring.step(completion, position) == Step::kPushed) ||
           persist(pack(completion), position);
  }

  // The rest is for the consumer, who owns the filled places from the head on.

  bool filled(uint32_t position) const {
    return static_cast<uint8_t>(slot(position).first.load(std::memory_order_acquire)) ==
           lap(position);
  }

  Completion read(uint32_t position) const {
    const Slot& source = slot(position);
    return unseal({source.first.load(std::memory_order_relaxed),
                   source.second.load(std::memory_order_relaxed)});
  }

  uint64_t timestamp(uint32_t position) const {
    return timestamps_ ? time_at(position).load(std::memory_order_relaxed) : 0;
  }

  void write(uint32_t position, Completion completion, uint64_t time) const {
    const Words words = seal(completion, position);
    slot(position).second.store(words[1], std::memory_order_relaxed);
    slot(position).first.store(words[0], std::memory_order_relaxed);
    if (timestamps_) time_at(position).store(time, std::memory_order_relaxed);
  }

  void release_before(uint32_t position) const {
    header().head.store(position, std::memory_order_release);
  }

 private:
  /// A busy ring's lines are fetched from the consumer before they are needed.
  static constexpr uint32_t kSlotsAhead = 16;
  static constexpr uint32_t kOldestHint = 64;

  using Words = std::array<uint64_t, 2>;
  struct alignas(sizeof(Words)) Slot {
    std::atomic<uint64_t> first;
    std::atomic<uint64_t> second;
  };

  enum class Step : uint8_t { kPushed, kFull, kAgain };

  /// One try at `position`, which is left at the place to try next.
  Step step(Completion completion, uint32_t& position) const {
    Header& shared = header();
    os::interleave();
    Slot& target = slot(position);
    // Reading first would fetch the line from a polling consumer twice: shared, then exclusive.
    __builtin_prefetch(&target, 1);
    const Words before = {target.first.load(std::memory_order_acquire),
                          target.second.load(std::memory_order_relaxed)};
    const auto age = static_cast<uint8_t>(lap(position) - before[0]);
    if (UNLIKELY(age != 1 || !filled(position - 1))) {
      position = age == 0 ? position + 1 : shared.head.load();
      return Step::kAgain;
    }
    if (uint32_t hint = shared.head_hint.load(std::memory_order_acquire);
        UNLIKELY(position - hint >= capacity_)) {
      const uint32_t head = shared.head;
      os::interleave();
      // It must never go back: it is what exposes a position whose lap has come round again.
      // With room for one it spares no look at the head, and moves only so that it cannot wrap.
      if (capacity_ > 1 || head - hint > kOldestHint)
        shared.head_hint.compare_exchange_strong(hint, head);
      if (position - head == capacity_) return Step::kFull;
      if (position - head > capacity_) {
        position = head;
        return Step::kAgain;
      }
    }
    if (timestamps_) stamp(position);
    os::interleave();
    if (UNLIKELY(!replace(target, before, seal(completion, position)))) return Step::kAgain;
    os::interleave();
    shared.tail_hint.store(position + 1, std::memory_order_relaxed);
    __builtin_prefetch(&slot(position + kSlotsAhead), 1);
    return Step::kPushed;
  }

  [[gnu::noinline]] bool persist(Words packed, uint32_t position) const {
    Step outcome = Step::kAgain;
    while (outcome == Step::kAgain) outcome = step(unpack(packed), position);
    return outcome == Step::kPushed;
  }

  Slot* slots() const { return reinterpret_cast<Slot*>(memory_ + kHeaderBytes); }
  Slot& slot(uint32_t position) const { return slots()[position & mask_]; }
  uint8_t lap(uint32_t position) const { return static_cast<uint8_t>((position >> shift_) + 1); }

  /// A producer may be stopped just before its compare-and-swap, which must fail however late it
  /// comes. The lap repeats too soon for that, so bits that a completion leaves unused count on.
  Words seal(Completion completion, uint32_t position) const {
    if (completion.has_immediate()) {
      const uint32_t era = position >> shift_ >> 8;
      completion.status = era % 32;
      completion.opcode = (era / 32) << 1 | (completion.opcode & 1);
    } else if (completion.kind != Completion::kAbandoned) {
      completion.immediate = position;
    }
    const Words words = pack(completion);
    return {words[0] | lap(position), words[1]};
  }

  static Words pack(Completion completion) {
    return {uint64_t{completion.opcode} << 8 | uint64_t{completion.slot} << 16 |
                uint64_t{completion.queue} << 32 | uint64_t{completion.status} << 53 |
                uint64_t{completion.flags} << 58 | uint64_t{completion.kind} << 62,
            completion.bytes | uint64_t{completion.immediate} << 32};
  }

  static Completion unpack(Words words) {
    const auto [first, second] = words;
    return {.opcode = static_cast<uint8_t>(first >> 8),
            .slot = static_cast<uint16_t>(first >> 16),
            .queue = static_cast<uint32_t>(first >> 32) % (1U << 21),
            .status = static_cast<uint8_t>((first >> 53) % 32),
            .flags = static_cast<uint8_t>((first >> 58) % 16),
            .kind = Completion::Kind(first >> 62),
            .bytes = static_cast<uint32_t>(second),
            .immediate = static_cast<uint32_t>(second >> 32)};
  }

  static Completion unseal(Words words) {
    static_assert(IBV_WC_RECV_RDMA_WITH_IMM == (IBV_WC_RECV | 1));
    Completion completion = unpack(words);
    if (completion.has_immediate()) {
      completion.status = IBV_WC_SUCCESS;
      completion.opcode = IBV_WC_RECV | (completion.opcode & 1);
    } else if (completion.kind != Completion::kAbandoned) {
      completion.immediate = 0;
    }
    return completion;
  }

  std::atomic<uint64_t>& time_at(uint32_t position) const {
    return reinterpret_cast<std::atomic<uint64_t>*>(slots() + mask_ + 1)[position & mask_];
  }

  void stamp(uint32_t position) const {
    time_at(position).store(os::Clock::now().time_since_epoch().count(), std::memory_order_relaxed);
  }

  static bool replace(Slot& target, Words before, Words after) {
#ifdef __SANITIZE_THREAD__
    target.first.fetch_add(0);  // ThreadSanitizer cannot see the release in the assembly below.
#endif
    bool replaced = false;
    asm volatile("lock cmpxchg16b %1"
                 : "=@ccz"(replaced), "+m"(target), "+a"(before[0]), "+d"(before[1])
                 : "b"(after[0]), "c"(after[1])
                 : "memory");
    return replaced;
  }

  std::byte* memory_ = nullptr;
  uint32_t mask_ = 0;
  uint32_t capacity_ = 0;
  uint8_t shift_ = 0;
  bool timestamps_ = false;
};

}  // namespace verbatim::nic
