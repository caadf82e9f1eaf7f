// Since Linux 5.12 a fork copies pinned pages at once. These notes are about the kernels before.

#include <utility>

#include "check/rules/rules.h"

namespace verbatim::check::rules {
namespace {

constexpr uint64_t kPageBytes = 4096;

bool is_pinned(const Region& region) { return !region.allows(IBV_ACCESS_ON_DEMAND); }

}  // namespace

void check_fork(Ledger& ledger, const Actor& actor) {
  if (!actor.process.fork_protected) return;
  for (const auto& [address, region] : actor.process.regions) {
    if (!is_pinned(*region) || (address | region->is.length) % kPageBytes == 0) continue;
    return ledger.add(
        {Rule::kForkHazard,
         Severity::kNote,
         "a region covers part of a page, all of which ibv_fork_init() may take from "
         "the child",
         region->bytes(),
         {{"the fork", actor.origin}, {"the region was registered", region->registered}}});
  }
}

void check_store_after_fork(Ledger& ledger, const Actor& actor, Range bytes) {
  const Process& process = actor.process;
  if (process.forks == 0 || process.fork_protected) return;
  process.for_each_region(bytes, [&](Region& region) {
    if (!is_pinned(region) || std::exchange(region.forks, process.forks) == process.forks) return;
    ledger.add({Rule::kForkHazard,
                Severity::kNote,
                "the program forks without ibv_fork_init() and then writes registered memory, "
                "which may leave the adapter with the child's copy",
                bytes,
                {{"the fork", process.last_fork},
                 {"the store", actor.origin},
                 {"the region was registered", region.registered}}});
  });
}

}  // namespace verbatim::check::rules
