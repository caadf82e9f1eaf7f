#pragma once

#include "nic/dma.h"
#include "nic/nic.h"

/// Key, domain, bounds and access checks, and the translation that follows them.
namespace verbatim::nic {

/// The right that a request needs of the responder's QP, and of the region that it names.
constexpr uint32_t access_for(Opcode opcode) {
  if (opcode == Opcode::kRead) return IBV_ACCESS_REMOTE_READ;
  if (opcode == Opcode::kFlush) return kAccessFlushGlobal;
  return is_in(opcode, kAtomics) ? IBV_ACCESS_REMOTE_ATOMIC : IBV_ACCESS_REMOTE_WRITE;
}

inline bool permits(const QpContext& responder, Opcode opcode) {
  return (responder.access & access_for(opcode)) != 0 &&
         (!is_in(opcode, kFetches) || responder.reads_accepted > 0);
}

/// A window has no mapped bytes, so an express lane never gets one.
template <class Lane>
bool is_window(const MemoryContext& entry) {
  return !Lane::kExpress && entry.kind != MemoryKind::kRegion;
}

/// Translates a scatter list by its lkeys. Gives kDone, kBusy or kLocalProtection.
/// Entries beyond the first `wanted` bytes go unchecked, as they go untouched.
template <class Lane>
Verdict translate(Lane& pipeline, DomainId pd, SgeList sges, uint32_t access, uint64_t wanted,
                  typename Lane::Buffer& buffer) {
  if (UNLIKELY(Lane::kExpress && sges.empty())) return Verdict::kBusy;
  for (const ibv_sge& sge : Lane::kExpress ? sges.first(1) : sges) {
    const uint64_t length = std::min<uint64_t>(sge.length, wanted - buffer.length);
    if (UNLIKELY(length == 0 && Lane::kExpress)) return Verdict::kBusy;
    if (length == 0) continue;
    const LKey key{sge.lkey};
    const Pinned<Region> region = pipeline.region(key);
    if (UNLIKELY(!region)) return region.busy ? Verdict::kBusy : Verdict::kLocalProtection;
    const MemoryContext& entry = region->context;
    if (UNLIKELY(entry.lkey != key || entry.pd != pd || is_window<Lane>(entry) ||
                 (entry.access & access) != access || !entry.covers(sge.addr, length))) {
      return Verdict::kLocalProtection;
    }
    buffer.add(Piece::in(*region, sge.addr, length));
  }
  return Verdict::kDone;
}

struct RemoteAccess {
  QpNumber through;
  DomainId pd;
  RKey key;
  RemoteAddress address;
  uint64_t length;
  uint32_t access;
};

Verdict translate_window(Pipeline& pipeline, const Region& window, const RemoteAccess& request,
                         Piece& piece);

/// Translates a peer's access by its rkey. Gives kDone, kBusy or kAccessDenied.
template <class Lane>
Verdict translate(Lane& pipeline, const RemoteAccess& request, Piece& piece) {
  const Pinned<Region> region = pipeline.region(request.key);
  if (UNLIKELY(!region)) return region.busy ? Verdict::kBusy : Verdict::kAccessDenied;
  const MemoryContext& entry = region->context;
  if (UNLIKELY(entry.rkey != request.key || entry.pd != request.pd ||
               (entry.access & request.access) == 0 ||
               !entry.covers(raw(request.address), request.length))) {
    return Verdict::kAccessDenied;
  }
  if (UNLIKELY(is_window<Lane>(entry))) {
    return pipeline.detour(
        [&](Pipeline& full) { return translate_window(full, *region, request, piece); });
  }
  piece = Piece::in(*region, raw(request.address), request.length);
  return Verdict::kDone;
}

}  // namespace verbatim::nic
