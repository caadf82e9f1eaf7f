#include "nic/dma.h"

#include <sys/mman.h>

#include "nic/nic.h"
#include "os/memory_map.h"

namespace verbatim::nic {
namespace {

constexpr uint64_t kCallMicroseconds = 2;
constexpr uint64_t kBytesPerMicrosecond = 4096;

bool transfer(long call, const Piece& piece, std::byte* own) {
  for (uint64_t done = 0; done < piece.length;) {
    const long moved = os::sys_retry(call, piece.region->memory_fd, own + done, piece.length - done,
                                     piece.address + done);
    if (moved <= 0) return false;
    done += moved;
  }
  return true;
}

bool read_piece(const Piece& from, std::byte* to) { return transfer(SYS_pread64, from, to); }
bool write_piece(const Piece& to, std::byte* from) { return transfer(SYS_pwrite64, to, from); }

Fault bounce(const Piece& to, const Piece& from) {
  // Small, since this is the stack of a thread that we did not create.
  std::array<std::byte, 2 * os::kPageBytes> buffer;
  for (uint64_t done = 0; done < from.length; done += buffer.size()) {
    const uint64_t step = std::min<uint64_t>(buffer.size(), from.length - done);
    if (!read_piece(from.part(done, step), buffer.data())) return Fault::kSource;
    if (!write_piece(to.part(done, step), buffer.data())) return Fault::kDestination;
  }
  return Fault::kNone;
}

Fault copy_by_kernel(const Piece& to, const Piece& from) {
  if (from.mapped != nullptr) {
    return write_piece(to, from.mapped) ? Fault::kNone : Fault::kDestination;
  }
  if (to.mapped != nullptr) return read_piece(from, to.mapped) ? Fault::kNone : Fault::kSource;
  // Our own address is safe to hand to the kernel, even if the program has unmapped it.
  const auto own = [](const Piece& piece) { return reinterpret_cast<std::byte*>(piece.address); };
  if (from.region->own ? write_piece(to, own(from)) : to.region->own && read_piece(from, own(to))) {
    return Fault::kNone;
  }
  return bounce(to, from);
}

bool admit(Nic& nic, const Piece& piece, int protection) {
  if (piece.mapped != nullptr) return true;
  charge(nic, *piece.region, kCallMicroseconds + piece.length / kBytesPerMicrosecond);
  return piece.region->context.route != Route::kOnDemand || owner_allows(nic, piece, protection);
}

Fault copy_piece(Nic& nic, const Piece& to, const Piece& from) {
  if (to.mapped != nullptr && from.mapped != nullptr) {
    copy_in_order(to.mapped, from.mapped, from.length);
    return Fault::kNone;
  }
  if (!admit(nic, from, PROT_READ)) return Fault::kSource;
  if (!admit(nic, to, PROT_WRITE)) return Fault::kDestination;
  // The kernel copies in no particular order, so the last word goes by itself.
  const uint64_t last = std::min<uint64_t>(from.length, sizeof(uint64_t));
  const uint64_t body = from.length - last;
  const Fault fault = copy_by_kernel(to.part(0, body), from.part(0, body));
  return fault != Fault::kNone ? fault : copy_by_kernel(to.part(body, last), from.part(body, last));
}

/// The piece that holds the last of a list's first `end` bytes, cut off after that byte.
Piece piece_before(std::span<const Piece> pieces, uint64_t end) {
  auto piece = pieces.begin();
  for (; end > piece->length; ++piece) end -= piece->length;
  return piece->part(0, end);
}

}  // namespace

[[gnu::noinline]] Fault copy_pieces(Nic& nic, std::span<const Piece> to, uint64_t skip,
                                    std::span<const Piece> from) {
  auto target = to.begin();
  for (const Piece& source : from) {
    for (uint64_t done = 0; done < source.length;) {
      for (; skip >= target->length; ++target) skip -= target->length;
      const uint64_t step = std::min(source.length - done, target->length - skip);
      const Fault fault = copy_piece(nic, target->part(skip, step), source.part(done, step));
      if (fault != Fault::kNone) return fault;
      done += step;
      skip += step;
    }
  }
  return Fault::kNone;
}

Fault copy_part(Nic& nic, std::span<const Piece> to, uint64_t to_offset,
                std::span<const Piece> from, uint64_t from_offset, uint64_t length) {
  while (length > 0) {
    const Piece target = piece_before(to, to_offset + length);
    const Piece source = piece_before(from, from_offset + length);
    const uint64_t step = std::min({target.length, source.length, length});
    const Fault fault = copy_piece(nic, target.part(target.length - step, step),
                                   source.part(source.length - step, step));
    if (fault != Fault::kNone) return fault;
    length -= step;
  }
  return Fault::kNone;
}

[[gnu::noinline]] Fault copy_shuffled(Nic& nic, std::span<const Piece> to, uint64_t skip,
                                      std::span<const Piece> from, uint64_t order) {
  // Each costs system calls on the kernel route.
  constexpr uint64_t kRuns = 3;
  uint64_t length = 0;
  for (const Piece& source : from) length += source.length;
  const uint64_t run = os::align_up(length / kRuns + 1, os::kLineBytes);
  const uint64_t stride = 1 + order / kRuns % (kRuns - 1);
  for (uint64_t turn = 0; turn < kRuns; ++turn) {
    const uint64_t begin = std::min((order % kRuns + turn * stride) % kRuns * run, length);
    const Fault fault =
        copy_part(nic, to, skip + begin, from, begin, std::min(run, length - begin));
    if (fault != Fault::kNone) return fault;
  }
  return Fault::kNone;
}

void charge(Nic& nic, const Region& region, uint64_t microseconds) {
  const uint32_t threshold = region.context.share_after;
  if (region.guard->live >= threshold) return;
  const uint64_t before = region.guard->live.fetch_add(microseconds);
  if (before < threshold && before + microseconds >= threshold) {
    nic.ask_agent(region.context.owner, AgentTask::kShareRegion,
                  raw(nic.keys.context_of(region.context.rkey)));
  }
}

bool owner_allows(Nic& nic, const Piece& piece, int protection) {
  try {
    const auto maps = nic.peers.descriptor(piece.region->context.owner, fabric::Handle::kMaps);
    return os::MemoryMap(maps->get())
        .allows({piece.address, piece.address + piece.length}, protection);
  } catch (const std::exception&) {
    return false;
  }
}

}  // namespace verbatim::nic
