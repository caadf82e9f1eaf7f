#include "memory/shared_pages.h"

#include <sys/mman.h>

#include "memory/hazards.h"
#include "memory/process_wide.h"

namespace verbatim::memory {
namespace {

using nic::ContextId;
using nic::Obstacle;
using nic::Route;
using os::Range;
using namespace std::chrono_literals;

/// Each extent costs the program about four of its 65,530 mappings, and every move has to look
/// through those for hazards.
constexpr size_t kMaxExtents = 1024;
/// The most that moves at once, which bounds both the pause and the extra memory.
constexpr uint64_t kStepBytes = 32U << 20;
/// Regions this small are never malloc's own mappings, so they may share an extent.
constexpr uint64_t kSmallBytes = 64U << 10;
constexpr uint64_t kNeighbourhoodBytes = 4U << 20;
constexpr uint64_t kBytesAtConnect = 64U << 20;
constexpr size_t kRegionsAtConnect = 256;

/// A region moves once its slow route has cost about what moving it will.
uint32_t move_cost_in_microseconds(Range pages) {
  return std::min<uint64_t>(200 + 4 * (pages.size() / os::kPageBytes), INT32_MAX);
}

/// How long a move waits for a request on the slow route, which may be copying the whole region.
os::Duration patience_for(uint64_t region_bytes) {
  constexpr uint64_t kBytesPerMicrosecond = 1024;
  return 20ms + std::chrono::microseconds(std::min(region_bytes, limits::kMessageBytes) /
                                          kBytesPerMicrosecond);
}

/// Small regions side by side move together, yet each may be too seldom used to ask for that. So
/// one in many asks at its first use, if it is in such a crowd.
bool speaks_for_a_crowd(ContextId id, Range pages, const RangeIndex<ContextId>& index) {
  constexpr uint32_t kOneIn = 256;
  constexpr uint32_t kCrowd = 32;
  if (raw(id) % kOneIn != 0 || pages.size() > kSmallBytes) return false;
  const uint64_t reach = std::min(2 * kCrowd * pages.size(), pages.begin);
  uint32_t near = 0;
  index.for_each_overlapping({pages.begin - reach, pages.end + reach},
                             [&](Range /*other*/, ContextId /*id*/) { return ++near < kCrowd; });
  return near == kCrowd;
}

Range pages_of(const nic::MemoryContext& context) {
  // An implicit region's length would wrap.
  constexpr uint64_t kBeyondAddresses = uint64_t{1} << 62;
  const uint64_t begin = std::min(context.location, kBeyondAddresses);
  return Range{begin, begin + std::min(context.length, kBeyondAddresses)}.rounded_out();
}

[[noreturn]] void refuse_range() {
  fail(EFAULT, "the range is not all mapped with the access that the region asks for");
}

}  // namespace

SharedPages::SharedPages(nic::HostMemory& memory, int file, int maps, RouteChoice choice)
    : memory_(memory), mover_(file, maps), choice_(choice), pool_({0, 64U << 10}, &process.pages) {}

void SharedPages::spare(pid_t agent) {
  const std::lock_guard guard(process.tables);
  agent_ = agent;
}

std::mutex& SharedPages::lock() { return process.agent; }

SharedPages::Survey SharedPages::classify(const nic::MemoryContext& context) const {
  if ((context.access & IBV_ACCESS_ON_DEMAND) != 0 || context.length == 0) {
    return {context.length == 0 ? Obstacle::kEmpty : Obstacle::kOnDemand, false, false};
  }
  // Linux pins the pages for writing if a window may be bound to them, too.
  const bool writable = (context.access & (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND)) != 0;
  const int needed = writable ? PROT_WRITE : PROT_READ;
  Survey survey;
  survey.accessible = mover_.maps().covers(pages_of(context), [&](const os::Area& area) {
    const bool moved = mover_.is_moved(area);
    if (!moved && survey.obstacle == Obstacle::kNone) {
      survey.obstacle = obstacle_in(area, mover_.file_id());
    }
    survey.all_moved &= moved;
    survey.main_stack &= is_main_stack(area);
    return (area.protection & needed) != 0;
  });
  return survey;
}

void SharedPages::check(const nic::MemoryContext& context) const {
  if (!classify(context).accessible) refuse_range();
}

void SharedPages::add(ContextId id, nic::MemoryContext context) {
  std::unique_lock guard(process.tables);
  const Range pages = pages_of(context);
  const Survey survey = classify(context);
  if (!survey.accessible) {
    guard.unlock();
    refuse_range();
  }
  context.obstacle = survey.obstacle;
  if (retired_.overlaps(pages)) context.obstacle = Obstacle::kRetired;
  if (choice_ == RouteChoice::kKernel) context.obstacle = Obstacle::kChoice;
  State state = State::kUnmovable;
  if (survey.all_moved && extents_.first_gap(pages).empty()) {
    state = State::kShared;
    context.route = Route::kShared;
  } else if (context.obstacle == Obstacle::kNone) {
    state = State::kMovable;
  } else if ((context.access & IBV_ACCESS_ON_DEMAND) != 0) {
    context.route = Route::kOnDemand;
  } else if (survey.main_stack) {
    context.route = Route::kMainStack;
  }
  context.share_after = state == State::kUnmovable ? 0 : move_cost_in_microseconds(pages);
  if (state == State::kMovable && speaks_for_a_crowd(id, pages, index_)) context.share_after = 1;

  registrations_[id] = {pages, state};
  if (!pages.empty()) index_.insert(pages, id);
  {
    const nic::Clear clear(memory_.coherence, {&id, 1});
    memory_.memory_context(id) = context;
    memory_.coherence.guard(id).live = 0;
  }
  if (state != State::kMovable) return;
  if (choice_ == RouteChoice::kShared) {
    move_region(id);
  } else if (new_.size() < kRegionsAtConnect) {
    new_.push_back(id);
  }
}

void SharedPages::remove(ContextId id) {
  const std::lock_guard guard(process.tables);
  const Range pages = registrations_.extract(id).mapped().pages;
  std::erase(new_, id);
  if (pages.empty()) return;
  index_.erase(pages, id);
  if (!has_leftovers_ && extents_.first_in(pages) == nullptr) return;
  if (has_leftovers_ && mover_.pages_are_held()) return;
  const Range suspects = std::exchange(has_leftovers_, false) ? extents_.envelope() : pages;
  for (const Range unneeded : unneeded_in(suspects)) {
    if (!move_back(unneeded, Force::kNo)) return;
  }
}

/// The parts of `pages` that no region on the shared route covers.
SharedPages::Ranges SharedPages::unneeded_in(Range pages) {
  std::pmr::map<uint64_t, uint64_t> begin_by_end({{pages.end, pages.begin}}, &pool_);
  index_.for_each_overlapping(pages, [&](Range other, ContextId id) {
    if (registrations_[id].state != State::kShared) return true;
    auto run = begin_by_end.upper_bound(other.begin);
    while (run != begin_by_end.end() && run->second < other.end) {
      const Range cut{run->second, run->first};
      run = begin_by_end.erase(run);
      if (cut.begin < other.begin) begin_by_end[other.begin] = cut.begin;
      if (other.end < cut.end) begin_by_end[cut.end] = other.end;
    }
    return !begin_by_end.empty();
  });
  Ranges runs(&pool_);
  for (const auto& [end, begin] : begin_by_end) runs.push_back({begin, end});
  return runs;
}

bool SharedPages::share(ContextId id) {
  const std::lock_guard guard(process.tables);
  const Outcome outcome = move_region(id);
  if (outcome == Outcome::kDone || outcome == Outcome::kUnsafe) return true;
  memory_.coherence.guard(id).live = 0;
  if (outcome == Outcome::kLater || ThreadFreezer::count_program_threads() != 1) {
    return true;
  }
  if (deferred_.size() < kRegionsAtConnect) deferred_.push_back(id);
  return false;
}

void SharedPages::share_deferred() {
  const std::lock_guard guard(process.tables);
  for (const ContextId id : std::exchange(deferred_, Ids(&pool_))) move_region(id);
}

void SharedPages::share_new() {
  const std::lock_guard guard(process.tables);
  uint64_t budget = kBytesAtConnect;
  for (const ContextId id : std::exchange(new_, Ids(&pool_))) {
    const uint64_t bytes = registrations_[id].pages.size();
    if (bytes > budget) continue;
    budget -= bytes;
    move_region(id);
  }
}

SharedPages::Outcome SharedPages::move_region(ContextId id) {
  const auto found = registrations_.find(id);
  if (found == registrations_.end() || found->second.state != State::kMovable) {
    return Outcome::kDone;
  }
  const Attempt attempt = try_to_move(id, found->second);
  memory_.memory_context(id).obstacle = attempt.obstacle;
  return attempt.outcome;
}

SharedPages::Attempt SharedPages::try_to_move(ContextId id, const Registration& region) {
  const Range own = region.pages;
  if (extents_.size() >= kMaxExtents && !extents_.first_gap(own).empty()) {
    return {Outcome::kLater, Obstacle::kTooManyRuns};
  }
  if (os::Clock::now() < next_freeze_ && ThreadFreezer::needs_tracer(agent_)) {
    return {Outcome::kCannotFreeze, Obstacle::kNoPtrace};
  }
  // A neighbour that cannot move must not hold this region back.
  for (const Range pages : {with_small_neighbours(own), own}) {
    if (!drop_replaced(pages)) return {Outcome::kUnsafe, Obstacle::kPagesHeld};
    Attempt last = Outcome::kDone;
    for (Range gap; last.outcome == Outcome::kDone && !(gap = extents_.first_gap(pages)).empty();) {
      last = move_first_of({gap.begin, std::min(gap.end, gap.begin + kStepBytes)});
    }
    if (last.outcome == Outcome::kCannotFreeze || last.outcome == Outcome::kLater) return last;
    if (extents_.first_gap(own).empty()) break;
    if (pages == own) return last;
  }
  if (region.state == State::kMovable) {
    // Its pages had all moved already, with other regions.
    const nic::Clear clear(memory_.coherence, {&id, 1},
                           os::Clock::now() + patience_for(own.size()));
    if (!clear) return Outcome::kLater;
    set_route(id, State::kShared);
  }
  return Outcome::kDone;
}

SharedPages::Attempt SharedPages::move_first_of(Range pages) {
  if (extents_.size() >= kMaxExtents) return {Outcome::kLater, Obstacle::kTooManyRuns};
  if (retired_.overlaps(pages)) return {Outcome::kUnsafe, Obstacle::kRetired};
  // A slow-route write during the move would be lost, whichever region it came through.
  const Ids regions = regions_over(pages);
  uint64_t largest = 0;
  for (const ContextId id : regions) largest = std::max(largest, registrations_[id].pages.size());
  const nic::Clear clear(memory_.coherence, regions, os::Clock::now() + patience_for(largest));
  if (!clear) return Outcome::kLater;
  std::optional<Extent> extent;
  {
    const Standstill still = stand_still(Standstill::Purpose::kMoveOut);
    if (!still.frozen()) {
      next_freeze_ = os::Clock::now() + 1s;
      return {Outcome::kCannotFreeze, Obstacle::kNoPtrace};
    }
    if (process.calls_in_progress != 0 || !still.excludes_other_processes()) {
      return Outcome::kLater;
    }
    const auto moved = mover_.move_out(pages, still.frozen());
    if (const auto* obstacle = std::get_if<Obstacle>(&moved)) return {Outcome::kUnsafe, *obstacle};
    extent = std::get<Extent>(moved);
    process.moved_begin = 0;
    process.moved_end = os::kAllAddresses.end;
  }
  extents_.add(*extent);
  publish_envelope();
  for (const ContextId id : regions) {
    const Registration& region = registrations_[id];
    if (region.state != State::kMovable || !extents_.first_gap(region.pages).empty()) continue;
    // The program may have replaced the pages of an older extent.
    if ((region.pages & extent->pages) == region.pages || is_all_moved(region.pages)) {
      set_route(id, State::kShared);
    }
  }
  return Outcome::kDone;
}

/// Thousands of small regions side by side would otherwise need an extent each.
Range SharedPages::with_small_neighbours(Range pages) {
  if (pages.size() > kSmallBytes) return pages;
  const Range limit = pages.rounded_out(kNeighbourhoodBytes);
  const auto take_in = [&](uint64_t page) {
    const Range before = pages;
    index_.for_each_overlapping({page, page + os::kPageBytes}, [&](Range other, ContextId id) {
      if (other.size() <= kSmallBytes && registrations_[id].state == State::kMovable) {
        pages = {std::min(pages.begin, other.begin), std::max(pages.end, other.end)};
      }
      return pages == before;
    });
    return pages != before;
  };
  while (pages.begin > limit.begin && take_in(pages.begin - os::kPageBytes)) continue;
  while (pages.end < limit.end && take_in(pages.end)) continue;
  return pages;
}

bool SharedPages::is_all_moved(Range pages) const {
  return mover_.maps().covers(pages, [&](const os::Area& area) { return mover_.is_moved(area); });
}

/// Forgets extents that the program has unmapped while they were registered.
bool SharedPages::drop_replaced(Range pages) {
  while (const Extent* extent = extents_.first_in(pages)) {
    const Range part = extent->pages & pages;
    if (!is_all_moved(part) && !move_back(part, Force::kNo)) return false;
    pages.begin = part.end;
  }
  return true;
}

bool SharedPages::move_back(Range range, Force force, os::Duration patience) {
  if (extents_.first_in(range) == nullptr) return true;
  const PageMover::StandIns descriptors(mover_);
  // What has been held before probably still is, and then no thread need stop.
  if (force == Force::kNo && has_leftovers_ && mover_.pages_are_held()) return false;
  bool moved = true;
  for (const Extent* whole = nullptr; moved && (whole = extents_.first_in(range)) != nullptr;) {
    // Cutting a piece out of an extent makes two of it.
    const bool may_cut =
        extents_.size() < kMaxExtents || (force == Force::kYes && mover_.pages_are_held());
    moved = move_extent_back(whole->part(may_cut ? whole->pages & range : whole->pages), force,
                             patience);
  }
  has_leftovers_ |= !moved;
  publish_envelope();
  return moved;
}

bool SharedPages::move_extent_back(const Extent& extent, Force force, os::Duration patience) {
  const Ids regions = regions_over(extent.pages);
  const nic::Clear clear(memory_.coherence, regions,
                         patience == kForever ? os::kNever : os::Clock::now() + patience);
  if (!clear) return false;
  bool left_file = false;
  if (force == Force::kYes && uses_userfaultfd()) {
    // Its reader has to keep running.
    left_file = mover_.move_back(extent, false);
  } else {
    const Standstill still = stand_still(Standstill::Purpose::kMoveBack);
    if (force == Force::kNo && mover_.pages_are_held()) return false;
    left_file = mover_.move_back(extent, static_cast<bool>(still.frozen()));
  }
  extents_.remove(extent.pages);
  if (!left_file) retired_.insert(extent.pages, true);
  for (const ContextId id : regions) {
    if (registrations_[id].state == State::kShared) set_route(id, State::kMovable);
  }
  return true;
}

SharedPages::Ids SharedPages::regions_over(Range pages) {
  Ids ids(&pool_);
  index_.for_each_overlapping(pages, [&](Range /*other*/, ContextId id) {
    ids.push_back(id);
    return true;
  });
  std::sort(ids.begin(), ids.end());
  return ids;
}

/// The region must be under a Clear.
void SharedPages::set_route(ContextId id, State state) {
  registrations_[id].state = state;
  memory_.memory_context(id).route = state == State::kShared ? Route::kShared : Route::kKernel;
  memory_.memory_context(id).obstacle = Obstacle::kNone;
  memory_.coherence.guard(id).live = 0;
}

void SharedPages::publish_envelope() const {
  process.moved_begin = extents_.envelope().begin;
  process.moved_end = extents_.envelope().end;
}

}  // namespace verbatim::memory
