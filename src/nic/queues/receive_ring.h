#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <bit>
#include <optional>
#include <span>

#include "nic/contexts/coherence.h"
#include "nic/contexts/contexts.h"

namespace verbatim::nic {

/// A copy of the oldest posted receive. It counts only once ReceiveRing::claim() succeeds.
/// Scatter entries beyond `kRoom` are left out.
template <size_t kRoom>
struct BasicReceive {
  uint64_t head;
  uint16_t slot;  ///< Where the owner keeps its wr_id.
  uint32_t sge_count;
  std::array<ibv_sge, kRoom> sge_list;

  uint32_t position() const { return static_cast<uint32_t>(head); }
  std::span<const ibv_sge> sges() const { return {sge_list.data(), sge_count}; }
};
using Receive = BasicReceive<limits::kSges>;

/// What does not fit in the completion of a datagram or an XRC receive.
struct Origin {
  QpNumber qp;  ///< The sender of a datagram, or the XRC QP that a message came through.
  Lid lid;
  uint8_t service_level;
  uint8_t pkey_index;
};

/// A receive queue: its owner posts, and senders in any process take.
///
/// A sender copies a receive out and then claims it with one compare-and-swap on the head, so it
/// holds no lock and no place in the ring. Its Claim says what it took, which lets the broker
/// complete that receive if the sender dies.
class ReceiveRing {
 public:
  struct Header {
    /// The next position to take, and above it the index of the reader that took the last.
    alignas(os::kLineBytes) std::atomic<uint64_t> head;
    uint32_t serial;
    /// For an SRQ: raise an event, once, when fewer than this many remain.
    std::atomic<uint32_t> limit;
  };

  /// An RC QP's own queue has one taker at a time: its peer, or a flush once that has left.
  enum class Takers : bool { kMany, kOne };

  /// How far ahead each side fetches entries from the other.
  static constexpr uint32_t kLookAhead = 16;

  static uint32_t stride_for(uint32_t sges) { return (1 + sges) * sizeof(ibv_sge); }
  static uint64_t bytes_for(const RingPlace& place) {
    return sizeof(Header) + uint64_t{place.entries} * (place.stride + sizeof(Origin));
  }

  ReceiveRing() = default;
  /// `place.entries` is a power of two. The owner never has more receives outstanding.
  ReceiveRing(std::byte* memory, const RingPlace& place)
      : memory_(memory), mask_(place.entries - 1), stride_(place.stride) {}

  explicit operator bool() const { return memory_ != nullptr; }
  Header& header() const { return *reinterpret_cast<Header*>(memory_); }

  Origin& origin(uint16_t slot) const {
    return reinterpret_cast<Origin*>(memory_ + sizeof(Header) + size_t{mask_ + 1} * stride_)[slot];
  }

  void post(uint32_t position, uint16_t slot, std::span<const ibv_sge> sges) const {
    Word* entry = entry_at(position);
    for (size_t i = 0; i < sges.size(); ++i) {
      const auto words = std::bit_cast<SgeWords>(sges[i]);
      entry[2 * i + 2].store(words[0], std::memory_order_relaxed);
      entry[2 * i + 3].store(words[1], std::memory_order_relaxed);
    }
    const Label label{position + 1, slot, static_cast<uint16_t>(sges.size())};
    entry->store(std::bit_cast<uint64_t>(label), std::memory_order_release);
  }

  bool posted(uint32_t position) const {
    return label_of(entry_at(position)).stamp == position + 1;
  }

  /// Returns false if the queue is empty.
  template <size_t kRoom>
  bool peek(BasicReceive<kRoom>& receive) const {
    for (;;) {
      receive.head = header().head.load(std::memory_order_acquire);
      os::interleave();
      if (read(receive)) return true;
      if (header().head == receive.head) return false;
    }
  }

  /// Fills in the receive at `receive.position()`, if that has been posted.
  template <size_t kRoom>
  bool read(BasicReceive<kRoom>& receive) const {
    const Word* entry = entry_at(receive.position());
    const Label label = label_of(entry);
    if (label.stamp != receive.position() + 1) return false;
    receive.slot = label.slot;
    receive.sge_count = std::min<uint32_t>(label.sge_count, kRoom);
    for (size_t i = 0; i < (kRoom == 1 ? 1 : receive.sge_count); ++i) {
      receive.sge_list[i] =
          std::bit_cast<ibv_sge>(SgeWords{entry[2 * i + 2].load(std::memory_order_relaxed),
                                          entry[2 * i + 3].load(std::memory_order_relaxed)});
    }
    return true;
  }

  /// Returns false if another sender was first. Call settle() after completing the receive.
  template <size_t kRoom>
  bool claim(const BasicReceive<kRoom>& receive, QpNumber qp, Coherence& coherence, Reader& self,
             Takers takers = Takers::kMany) const {
    const uint64_t index = &self - coherence.reader_table.data();
    const uint64_t previous = receive.head >> 32;
    if (UNLIKELY(previous != index)) {
      // The head is about to stop naming the last winner, who may not have noted its win yet.
      uint64_t trying = ticket(receive.position() - 1);
      std::atomic<uint64_t>& theirs = coherence.reader_table[previous].claim.ticket;
      if (theirs == trying) theirs.compare_exchange_strong(trying, trying | kWon);
      os::interleave();
    }
    const uint64_t ours = ticket(receive.position());
    self.claim.qp.store(qp, std::memory_order_relaxed);
    self.claim.slot.store(receive.slot, std::memory_order_relaxed);
    self.claim.ticket.store(ours, std::memory_order_release);
    os::interleave();
    uint64_t expected = receive.head;
    const uint64_t next = index << 32 | (receive.position() + 1);
    if (takers == Takers::kOne) header().head.store(next, std::memory_order_release);
    const bool won =
        takers == Takers::kOne || header().head.compare_exchange_strong(expected, next);
    os::interleave();
    self.claim.ticket.store(won ? ours | kWon : 0, std::memory_order_release);
    return won;
  }

  static void settle(Reader& self) { self.claim.ticket.store(0, std::memory_order_release); }

  /// The position that a dead reader took from this queue and did not settle, if any.
  std::optional<uint32_t> claimed_by(const Reader& dead, Coherence& coherence) const {
    const uint64_t head = header().head;
    const uint64_t theirs = dead.claim.ticket;
    const auto position = static_cast<uint32_t>(theirs);
    const uint64_t index = &dead - coherence.reader_table.data();
    const bool won = (theirs & kWon) != 0 || head == (index << 32 | (position + 1));
    if (!won || (theirs & ~kWon) != ticket(position)) return std::nullopt;
    return position;
  }

  /// Where the receive at `position` begins, if it has been posted, and otherwise anything.
  uint64_t likely_address(uint32_t position) const {
    return entry_at(position)[2].load(std::memory_order_relaxed);
  }
  void prefetch(uint32_t position) const { __builtin_prefetch(entry_at(position)); }
  void prefetch_to_post(uint32_t position) const { __builtin_prefetch(entry_at(position), 1); }

 private:
  using Word = std::atomic<uint64_t>;
  using SgeWords = std::array<uint64_t, 2>;
  struct Label {
    uint32_t stamp;
    uint16_t slot;
    uint16_t sge_count;
  };
  static constexpr uint64_t kWon = uint64_t{1} << 63;

  Word* entry_at(uint32_t position) const {
    return reinterpret_cast<Word*>(memory_ + sizeof(Header) + size_t{position & mask_} * stride_);
  }
  static Label label_of(const Word* entry) {
    return std::bit_cast<Label>(entry->load(std::memory_order_acquire));
  }
  uint64_t ticket(uint32_t position) const {
    return (uint64_t{header().serial} << 32 | position) & ~kWon;
  }

  std::byte* memory_ = nullptr;
  uint32_t mask_ = 0;
  uint32_t stride_ = 0;
};

}  // namespace verbatim::nic
