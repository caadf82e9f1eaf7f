#pragma once

#include <cstring>

#include "nic/contexts/views.h"

namespace verbatim::nic {

class Nic;

/// Consecutive bytes in some process's memory.
struct Piece {
  std::byte* mapped;  ///< Null if only the kernel can reach them, at `address` in `region`.
  uint64_t length;
  const Region* region;
  uint64_t address;

  static Piece of(const void* own, uint64_t length) {
    return {static_cast<std::byte*>(const_cast<void*>(own)), length, nullptr, 0};
  }
  /// `address` is as requests give it, and must be inside the region.
  static Piece in(const Region& region, uint64_t address, uint64_t length) {
    const uint64_t offset = address - region.context.start;
    return {region.bytes != nullptr ? region.bytes + offset : nullptr, length, &region,
            region.context.location + offset};
  }
  Piece part(uint64_t offset, uint64_t bytes) const {
    return {mapped != nullptr ? mapped + offset : nullptr, bytes, region, address + offset};
  }
};

/// A translated scatter list. One with room for a single piece must be given exactly one.
template <size_t kRoom>
struct BasicBuffer {
  uint32_t count = 0;
  uint64_t length = 0;
  std::array<Piece, kRoom> piece_list;

  void add(const Piece& piece) {
    piece_list[kRoom == 1 ? 0 : count++] = piece;
    length += piece.length;
  }
  std::span<const Piece> pieces() const { return {piece_list.data(), kRoom == 1 ? 1 : count}; }
};

/// Which side of a copy could not be reached, because its owner has unmapped it or died.
enum class Fault : uint8_t { kNone, kSource, kDestination };

/// How a Read or an atomic ends, given how its answer was copied.
constexpr Verdict verdict_of_answer(Fault fault) {
  if (LIKELY(fault == Fault::kNone)) return Verdict::kDone;
  return fault == Fault::kSource ? Verdict::kAccessDenied : Verdict::kLocalProtection;
}

inline constexpr uint64_t kOrderedBytes = 64;

/// Copies like common hardware: the last 64 bytes land last, in ascending words, because many
/// programs poll the end of a message.
inline void copy_in_order(std::byte* to, const std::byte* from, uint64_t length) {
  uint64_t done = 0;
  const auto move = [&]<class Word>(Word word) {
    std::memcpy(&word, from + done, sizeof word);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    std::memcpy(to + done, &word, sizeof word);
    done += sizeof word;
  };
  if (length > kOrderedBytes) {
    done = length - kOrderedBytes;
    std::memmove(to, from, done);
  } else if (length % 8 != 0) {
    if ((length & 1) != 0) move(uint8_t{});
    if ((length & 2) != 0) move(uint16_t{});
    if ((length & 4) != 0) move(uint32_t{});
  }
  while (done < length) move(uint64_t{});
  std::atomic_signal_fence(std::memory_order_seq_cst);
}

/// A Read must not pass earlier Writes (Table 79), nor the program's own stores, which a doorbell
/// would have flushed. Here those may still be in the processor's store buffer.
inline void order_read() { std::atomic_thread_fence(std::memory_order_seq_cst); }

Fault copy_pieces(Nic& nic, std::span<const Piece> to, uint64_t skip, std::span<const Piece> from);
/// Copies `length` bytes between places in two lists, last piece first.
Fault copy_part(Nic& nic, std::span<const Piece> to, uint64_t to_offset,
                std::span<const Piece> from, uint64_t from_offset, uint64_t length);
/// As copy_pieces(), a few runs of cache lines at a time, in an order that `order` chooses.
Fault copy_shuffled(Nic& nic, std::span<const Piece> to, uint64_t skip, std::span<const Piece> from,
                    uint64_t order);

/// Copies all of `from` into `to`, after its first `skip` bytes. There must be room.
template <class Lane>
Fault copy(Lane& pipeline, std::span<const Piece> to, std::span<const Piece> from,
           uint64_t skip = 0) {
  if constexpr (!Lane::kExpress) {
    if (UNLIKELY(pipeline.notes.byte_order != 0)) {
      return copy_shuffled(pipeline.nic, to, skip, from, pipeline.notes.byte_order);
    }
    if (from.size() != 1 || to.size() != 1 || from[0].mapped == nullptr ||
        to[0].mapped == nullptr) {
      return copy_pieces(pipeline.nic, to, skip, from);
    }
  }
  copy_in_order(to[0].mapped + skip, from[0].mapped, from[0].length);
  return Fault::kNone;
}

/// Counts slow-route time against a region, and asks its owner to move it once that would pay.
void charge(Nic& nic, const Region& region, uint64_t microseconds);

/// Whether the owner's page protections allow an access to an unmapped piece.
bool owner_allows(Nic& nic, const Piece& piece, int protection);

}  // namespace verbatim::nic
