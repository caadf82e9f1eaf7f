// Two writes to one byte need an order, or either may win.

#include <fmt/core.h>

#include "check/rules/rules.h"

namespace verbatim::check::rules {

void check_segments(Ledger& ledger, const Request& posted) {
  if (!posted.fills_its_buffers()) return;
  for (size_t later = 1; later < posted.segments.size(); ++later) {
    for (size_t earlier = 0; earlier < later; ++earlier) {
      const Range both = posted.segments[earlier].bytes() & posted.segments[later].bytes();
      if (both.empty()) continue;
      return ledger.add({Rule::kOverlappingWrites,
                         Severity::kError,
                         fmt::format("segments {} and {} of a {} overlap, and may be filled in "
                                     "either order",
                                     earlier, later, posted.name()),
                         both,
                         {posted.post()}});
    }
  }
}

void check_overlaps(Ledger& ledger, const CpuAccess& access, const Cell& cell) {
  if (!access.loads() || ledger.polls(access.actor.origin.stack)) return;
  for (const Mark& mark : cell.marks) {
    if (!mark.rival || (cell.store && cell.store->epoch.tick > mark.request->posted.tick)) continue;
    const bool remote = mark.role == Mark::kWritten;
    ledger.suspect({Rule::kOverlappingWrites,
                    Severity::kError,
                    remote ? "the program reads bytes that two Writes filled in either order, as "
                             "relaxed ordering allows"
                           : "the program reads bytes that requests of two QPs filled in either "
                             "order",
                    access.bytes,
                    {access.cited(), mark.request->post(), {"the other was posted", *mark.rival}}});
  }
}

void check_overlaps(Ledger& ledger, const NicAccess& access, const Cell& cell) {
  const Request& request = access.request();
  for (const Mark& mark : cell.marks) {
    const Request& earlier = *mark.request;
    if (mark.role != access.mark.role || !request.qp || !earlier.qp) continue;
    const bool same_qp = earlier.qp == request.qp;
    // Benchmarks and scratch buffers do these on purpose, so they count only if the bytes are read.
    if (mark.role == Mark::kDestination && !same_qp && !earlier.is_retired_for(access.clock())) {
      access.mark.rival = earlier.origin;
    }
    if (mark.role != Mark::kWritten || mark.seen || earlier.is_placed_for(access.clock())) continue;
    if (same_qp && mark.region->allows(IBV_ACCESS_RELAXED_ORDERING) &&
        earlier.sequence > request.qp->last_publisher) {
      access.mark.rival = earlier.origin;
    }
    if (same_qp) continue;
    ledger.add({Rule::kOverlappingWrites,
                Severity::kError,
                "Writes from two QPs fill the same bytes, and nothing published the first before "
                "the second was posted",
                access.bytes,
                {request.post(), {"the other Write was posted", earlier.origin}}});
  }
}

}  // namespace verbatim::check::rules
