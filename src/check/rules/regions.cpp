// A key is good for its region's bytes, domain and access, while the region and its pages last.

#include <fmt/core.h>

#include "check/rules/rules.h"

namespace verbatim::check::rules {
namespace {

Cited registration(const Region& region) {
  return {"the region was registered", region.registered};
}

const char* flag_name(uint32_t access) {
  switch (access) {
    case IBV_ACCESS_LOCAL_WRITE: return "IBV_ACCESS_LOCAL_WRITE";
    case IBV_ACCESS_REMOTE_READ: return "IBV_ACCESS_REMOTE_READ";
    case IBV_ACCESS_REMOTE_ATOMIC: return "IBV_ACCESS_REMOTE_ATOMIC";
    case kAccessFlushGlobal: return "IBV_ACCESS_FLUSH_GLOBAL";
    default: return "IBV_ACCESS_REMOTE_WRITE";
  }
}

/// Zero for a request that names no memory of the peer's.
uint32_t remote_access_of(const Request& request) {
  if (request.is_one_of(kAtomics)) return IBV_ACCESS_REMOTE_ATOMIC;
  if (request.is_one_of(kWrites | set_of(Opcode::kAtomicWrite))) return IBV_ACCESS_REMOTE_WRITE;
  if (request.is.opcode == Opcode::kFlush) return kAccessFlushGlobal;
  return request.is.opcode == Opcode::kRead ? IBV_ACCESS_REMOTE_READ : 0;
}

/// One key of a request that the adapter has refused.
struct KeyUse {
  const Request& request;
  bool remote;
  uint32_t key;
  Range bytes;
  uint32_t access;
  /// Unknown where an SRQ, which has a domain of its own, may stand in for the QP.
  std::optional<trace::DomainId> pd;

  Draft draft(Rule rule, std::string_view fault, std::vector<Cited> places = {}) const {
    places.insert(places.begin(), request.post());
    return {rule, Severity::kError,
            fmt::format("the {} {:#x} of a {} {}", remote ? "rkey" : "lkey", key, request.name(),
                        fault),
            bytes, std::move(places)};
  }
};

Draft fault_of_unknown_key(const World& world, const KeyUse& use) {
  if (const auto other = use.remote ? world.find(LKey{use.key}) : world.find(RKey{use.key})) {
    return use.draft(Rule::kWrongKey, use.remote ? "is a region's lkey" : "is a region's rkey",
                     {registration(*other)});
  }
  if (const EndedKey* gone = world.ended_keys.find(use.key)) {
    return gone->window ? use.draft(Rule::kUseAfterDereg, "is that of an invalidated window",
                                    {{"the window was invalidated", gone->ended}})
                        : use.draft(Rule::kUseAfterDereg, "is that of a deregistered region",
                                    {{"the region was deregistered", gone->ended}});
  }
  if (const Origin* bound = world.windows.find(RKey{use.key}); bound != nullptr && use.remote) {
    return use.draft(Rule::kAccessDenied, "is that of a window that does not allow this access",
                     {{"the window was bound", *bound}});
  }
  return use.draft(Rule::kWrongKey, "names no region");
}

std::optional<Draft> fault_of(const World& world, const KeyUse& use) {
  const auto region = use.remote ? world.find(RKey{use.key}) : world.find(LKey{use.key});
  if (!region) return fault_of_unknown_key(world, use);
  if (use.pd.value_or(region->is.pd) != region->is.pd) {
    return use.draft(Rule::kWrongKey, "is that of a region in another protection domain",
                     {registration(*region)});
  }
  if (!region->named_bytes().holds(use.bytes)) {
    return use.draft(Rule::kWrongKey,
                     fmt::format("is that of a region that holds only the {} bytes at {:#x}",
                                 region->is.length, region->is.iova),
                     {registration(*region)});
  }
  if (region->allows(use.access)) return std::nullopt;
  return use.draft(Rule::kAccessDenied,
                   fmt::format("is that of a region without {}", flag_name(use.access)),
                   {registration(*region)});
}

void report_pending(Ledger& ledger, const Actor& actor, Cited post, Range bytes) {
  ledger.add({Rule::kUseAfterDereg,
              Severity::kError,
              "a region is deregistered with nothing to show that a request is done with it",
              bytes,
              {{"the region was deregistered", actor.origin}, std::move(post)}});
}

/// Pages that are missing would explain the refusal too.
void suspect_deregistration(Region& region, const Request& refused) {
  if (region.lost.size() == 0 && !region.allows(IBV_ACCESS_ON_DEMAND)) {
    region.refused = refused.post();
  }
}

}  // namespace

void check_pages(Ledger& ledger, const Request& request, const Region& region, Range bytes) {
  constexpr const char* kFates[] = {"unmapped", "replaced", "moved", "dropped"};
  region.lost.visit(bytes, [&](Range part, const auto& loss) {
    const char* fate = kFates[loss->first];
    ledger.add(
        {Rule::kStaleRegistration,
         Severity::kError,
         fmt::format("a {} uses pages that were {} after they were registered, so the adapter and "
                     "the program see different memory",
                     request.name(), fate),
         part,
         {request.post(),
          {fmt::format("the pages were {}", fate), loss->second},
          registration(region)}});
  });
}

void check_regions(Ledger& ledger, const Request& request) {
  for (const Segment& segment : request.segments) {
    if (!segment.region) continue;
    check_pages(ledger, request, *segment.region, segment.bytes());
    if (request.is_one_of(set_of(Opcode::kRead)) &&
        segment.region->allows(IBV_ACCESS_LOCAL_WRITE) &&
        !segment.region->allows(IBV_ACCESS_REMOTE_WRITE)) {
      ledger.add({Rule::kAccessDenied,
                  Severity::kNote,
                  "a Read's destination lacks IBV_ACCESS_REMOTE_WRITE, which InfiniBand and RoCE "
                  "do not need but iWARP does",
                  segment.bytes(),
                  {request.post(), registration(*segment.region)}});
    }
  }
}

void check_deregistration(World& world, const Actor& actor, const Region& region) {
  if (region.refused) report_pending(world.ledger, actor, *region.refused, region.bytes());
  const Clock& clock = actor.thread.clock;
  actor.process.shadow.visit(region.bytes(), [&](Range part, const Cell& cell) {
    for (const Mark& mark : cell.marks) {
      const Request& request = *mark.request;
      // Receives may stay posted, so long as no message comes. A QP that has stopped needs nothing.
      if (mark.region.get() != &region || !request.qp || !request.qp->is_working()) continue;
      const Qp* peer = world.find(request.qp->mode.peer);
      if (!mark.is_local() && (peer == nullptr || !peer->is_working())) continue;
      if (!request.is_done_for(clock)) report_pending(world.ledger, actor, request.post(), part);
    }
  });
}

void explain_local_refusal(World& world, const Request& request, const Qp& qp) {
  const uint32_t access = request.fills_its_buffers() ? IBV_ACCESS_LOCAL_WRITE : 0;
  const bool own_queue = request.queue == qp.is.object;
  for (const Segment& segment : request.segments) {
    if (auto fault =
            fault_of(world, {request, false, segment.sge.lkey, segment.named_bytes(), access,
                             own_queue ? std::optional(qp.is.pd) : std::nullopt})) {
      return world.ledger.add(*std::move(fault));
    }
  }
  check_regions(world.ledger, request);
  for (const Segment& segment : request.segments) {
    if (segment.region) suspect_deregistration(*segment.region, request);
  }
}

void explain_remote_refusal(World& world, const Request& request, const trace::Refused& refusal) {
  const Qp* responder = world.find(refusal.responder);
  const uint32_t access = remote_access_of(request);
  // The keys of a process that writes no events are unknown.
  if (responder == nullptr || access == 0) return;
  const Range bytes{raw(request.is.remote), request.is.length};
  if (refusal.cause == trace::Refused::kInvalidRequest) {
    if ((responder->mode.access & access) != 0) return;
    return world.ledger.add({Rule::kAccessDenied,
                             Severity::kError,
                             fmt::format("a {} reaches a QP whose qp_access_flags lack {}",
                                         request.name(), flag_name(access)),
                             bytes,
                             {request.post(), {"the peer's QP was created", responder->created}}});
  }
  const bool own_domain = responder->is.transport != Transport::kXrcReceive;
  if (auto fault = fault_of(world, {request, true, raw(request.is.rkey), bytes, access,
                                    own_domain ? std::optional(responder->is.pd) : std::nullopt})) {
    return world.ledger.add(*std::move(fault));
  }
  const auto region = world.find(request.is.rkey);
  check_pages(world.ledger, request, *region, region->locate(bytes));
  suspect_deregistration(*region, request);
}

}  // namespace verbatim::check::rules
