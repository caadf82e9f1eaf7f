#include "model/replay/advice.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "model/words.h"

namespace verbatim::model::replay {
namespace {

using Proposal = std::optional<Profile::Advice>;

/// Completes the advice for a cache that misses, and counts its `objects` if they are named.
Proposal for_misses(const Baseline& baseline, ContextType type, std::string_view objects,
                    Profile::Advice advice) {
  const Profile::Lookups& lookups = baseline.profile.contexts[raw(type)];
  if (100 * lookups.misses < baseline.profile.requests) return std::nullopt;
  advice.site = baseline.tally.most(type, &Tally::Blame::caused_ns);
  advice.suffers = baseline.tally.most(type, &Tally::Blame::suffered_ns);
  advice.problem += fmt::format(": {} of {} lookups miss", percentage(lookups.miss_ratio()),
                                Profile::kContexts[raw(type)]);
  const uint64_t count = baseline.tally.blame(advice.site, type).objects;
  if (!objects.empty() && advice.site != Profile::Site{}) {
    advice.problem += fmt::format(", and this line made {}", counted(count, objects));
  }
  advice.problem += '.';
  return advice;
}

Proposal share_qps(const Baseline& baseline) {
  return for_misses(baseline, ContextType::kQpc, "QP",
                    {"share-qps", "Too many QPs for the NIC's cache",
                     fmt::format("Share {} QPs between each pair of processes.", kSharedQps)});
}

Proposal share_cqs(const Baseline& baseline) {
  return for_misses(
      baseline, ContextType::kCqc, "CQ",
      {"share-cqs", "Too many CQs for the NIC's cache", "Let a process's QPs share one CQ."});
}

Proposal merge_regions(const Baseline& baseline) {
  return for_misses(baseline, ContextType::kMpt, "region",
                    {"merge-regions", "Too many regions for the NIC's cache",
                     "Register one region in each process, and carve the buffers from it."});
}

Proposal huge_pages(const Baseline& baseline) {
  return for_misses(baseline, ContextType::kMtt, "",
                    {"huge-pages", "Small pages, with too many translations for the NIC's cache",
                     "Back the regions with 2 MiB pages, by MAP_HUGETLB or MADV_HUGEPAGE."});
}

Proposal keep_registrations(const Baseline& baseline) {
  const Replay& replay = baseline.replay;
  if (replay.deregistrations == 0) return std::nullopt;
  return Profile::Advice{
      "keep-registrations",
      fmt::format("Deregistration in the hot path: {} among {}, each with a Clear to wait for.",
                  counted(replay.deregistrations, "call"), counted(replay.requests, "request")),
      "Register a pool of buffers once, and keep it.", baseline.tally.most_deregistrations()};
}

Proposal spread_atomics(const Baseline& baseline) {
  const std::vector<Profile::Atomic>& words = baseline.profile.atomics;
  if (words.empty() || words[0].wait_ns == 0) return std::nullopt;
  const Profile::Atomic& word = words[0];
  return Profile::Advice{
      "spread-atomics",
      fmt::format("A hot atomic: {} on the word at {:#x} waited {} each for the NIC's lock.",
                  counted(word.operations, "operation"), word.address,
                  duration(word.wait_ns / static_cast<double>(word.operations))),
      fmt::format("Split the word into {} shards, a cache line apart.", kAtomicShards), word.site};
}

Proposal pad_lines(const Baseline& baseline) {
  const host::Sharing& sharing = baseline.profile.sharing;
  const auto line = std::ranges::find_if(sharing.lines, [](const host::ContendedLine& one) {
    return one.bounces.is_false_sharing() && one.culprit() != nullptr;
  });
  if (line == sharing.lines.end()) return std::nullopt;
  const host::Party& culprit = *line->culprit();
  const auto other = std::ranges::find_if(line->parties, [&](const host::Party& party) {
    return party.agent != culprit.agent && (party.bytes & culprit.bytes) == 0;
  });
  const bool named = other != line->parties.end();
  return Profile::Advice{
      "pad-lines",
      fmt::format("False sharing: {} at {:#x} {} a cache line with others that {} uses. Such "
                  "lines bounced {} for nothing.",
                  counted(std::popcount(culprit.bytes), "byte"),
                  line->address + std::countr_zero(culprit.bytes),
                  std::has_single_bit(culprit.bytes) ? "shares" : "share",
                  named && other->agent == host::kNic ? "the NIC" : "another thread",
                  counted(sharing.bounces.falsely, "time")),
      "Move what this line touches to a cache line of its own.", culprit.site,
      named ? other->site : Profile::Site{}};
}

Proposal batch_posts(const Baseline& baseline) {
  const Replay& replay = baseline.replay;
  if (kBatchSize / 4 * replay.doorbells < replay.requests) return std::nullopt;
  return Profile::Advice{
      "batch-posts",
      fmt::format("Requests are posted singly or nearly so: {} for {}.",
                  counted(replay.doorbells, "doorbell"), counted(replay.requests, "request")),
      fmt::format("Post a QP's requests in lists of {}, and signal only the last.", kBatchSize),
      baseline.tally.most_doorbells()};
}

std::string owner_of(AdapterId adapter, const Baseline& baseline) {
  const trace::Pid process = baseline.replay.users[raw(adapter)];
  if (process == trace::Pid{}) return "the peer that was not recorded";
  const auto program = baseline.profile.programs.find(process);
  return fmt::format("{} {}",
                     program != baseline.profile.programs.end() ? program->second : "process",
                     raw(process));
}

}  // namespace

std::optional<Profile::Advice> propose(Remedy remedy, const Baseline& baseline) {
  if (baseline.replay.requests == 0 && remedy != Remedy::kPadLines) return std::nullopt;
  switch (remedy) {
    case Remedy::kShareQps: return share_qps(baseline);
    case Remedy::kShareCqs: return share_cqs(baseline);
    case Remedy::kMergeRegions: return merge_regions(baseline);
    case Remedy::kHugePages: return huge_pages(baseline);
    case Remedy::kKeepRegistrations: return keep_registrations(baseline);
    case Remedy::kSpreadAtomics: return spread_atomics(baseline);
    case Remedy::kPadLines: return pad_lines(baseline);
    case Remedy::kBatchPosts: return batch_posts(baseline);
  }
  return std::nullopt;
}

std::string bottleneck_of(const Baseline& baseline) {
  const Replay& replay = baseline.replay;
  if (replay.requests == 0) return "The command posted and served no requests.";
  const auto [resource, adapter, utilisation] = replay.bottleneck();
  std::string detail;
  if (resource == Resource::kLatency) {
    Waits stall = 0;
    for (size_t type = 0; type < kContextTypes; ++type)
      stall += replay.totals.cache(ContextType(type)).stall;
    const double share = stall / std::max(replay.totals.latency, stall + 1);
    if (share >= 0.05)
      detail = fmt::format("; {} of it is spent waiting for contexts", percentage(share));
  } else if (resource < Resource::kClears && replay.users.size() > 1) {
    detail = ", at the adapter of " + owner_of(adapter, baseline);
  }
  return fmt::format("On {}, the modelled rate is limited by {}{}.", baseline.profile.nic,
                     describe(resource), detail);
}

}  // namespace verbatim::model::replay
