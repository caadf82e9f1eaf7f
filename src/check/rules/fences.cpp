// Whatever follows a Read or an Atomic on its QP may pass it, unless it is fenced.

#include <fmt/core.h>

#include "check/rules/rules.h"

namespace verbatim::check::rules {
namespace {

void report_unfenced(Ledger& ledger, const Request& later, const Request& fetch,
                     std::string_view deed, Range bytes, std::optional<Cited> more = {}) {
  Draft draft{Rule::kMissingFence,
              Severity::kError,
              fmt::format("an unfenced {} {} an earlier {}, and may pass it", later.name(), deed,
                          fetch.name()),
              bytes,
              {later.post(), fetch.post()}};
  if (more) draft.places.push_back(*more);
  ledger.add(std::move(draft));
}

/// Two keys may name the same bytes.
Range shared_target(const World& world, const Request& first, const Request& second) {
  const Range one{raw(first.is.remote), first.is.length};
  const Range other{raw(second.is.remote), second.is.length};
  if (first.is.rkey == second.is.rkey) return one & other;
  const auto one_region = world.find(first.is.rkey);
  const auto other_region = world.find(second.is.rkey);
  if (!one_region || !other_region || one_region->is.device_memory ||
      other_region->is.device_memory) {
    return {};
  }
  return one_region->locate(one) & other_region->locate(other);
}

/// The responder's program changed bytes because a later request told it to.
void check_overtaken(Ledger& ledger, const Request& read, const Clock& storer, Origin store,
                     Range bytes) {
  const RequestPtr& notice = read.qp->last_notice;
  if (notice && read.sequence < notice->sequence && read.sequence > read.qp->last_fence &&
      notice->is_placed_for(storer) && !read.is_retired_for(storer)) {
    report_unfenced(ledger, *notice, read, "lets the peer change the target of", bytes,
                    Cited{"the peer's store", store});
  }
}

}  // namespace

void check_fences(World& world, const Request& posted) {
  constexpr OpcodeSet kUpdates = kWrites | kAtomics | set_of(Opcode::kAtomicWrite);
  constexpr size_t kDeepest = 256;
  const auto& fetches = posted.qp->unfenced;
  for (size_t i = fetches.size() - std::min(fetches.size(), kDeepest); i < fetches.size(); ++i) {
    const Request& fetch = *fetches[i];
    if (posted.is.opcode == Opcode::kSendWithInvalidate &&
        RKey{posted.is.immediate} == fetch.is.rkey) {
      report_unfenced(world.ledger, posted, fetch, "invalidates the key of", {});
    }
    // The responder executes atomics in order.
    if (!posted.is_one_of(fetch.is_one_of(kAtomics) ? kUpdates & ~kAtomics : kUpdates)) continue;
    if (const Range both = shared_target(world, fetch, posted); !both.empty()) {
      report_unfenced(world.ledger, posted, fetch, "writes the target of", both);
    }
  }
}

void check_fences(Ledger& ledger, const CpuAccess& access, const Cell& cell) {
  for (const Mark& mark : cell.marks) {
    if (mark.role == Mark::kRead && access.stores()) {
      check_overtaken(ledger, *mark.request, access.clock(), access.actor.origin, access.bytes);
    }
  }
}

void check_fences(Ledger& ledger, const NicAccess& access, const Cell& cell) {
  const Request& request = access.request();
  if (access.mark.role == Mark::kRead && cell.store) {
    Clock storer;
    storer.include(cell.store->epoch);
    check_overtaken(ledger, request, storer, cell.store->origin, access.bytes);
  }
  if (access.mark.role != Mark::kSource || request.has(IBV_SEND_INLINE)) return;
  for (const Mark& mark : cell.marks) {
    const Request& fetch = *mark.request;
    if (mark.role == Mark::kDestination && fetch.qp == request.qp && !fetch.retired &&
        fetch.sequence > request.qp->last_fence) {
      report_unfenced(ledger, request, fetch, "sends the result of", access.bytes);
    }
  }
}

}  // namespace verbatim::check::rules
