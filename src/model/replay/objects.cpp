#include "model/replay/objects.h"

#include <algorithm>
#include <bit>

#include "os/error.h"
#include "os/mapping.h"

namespace verbatim::model::replay {
namespace {

/// Memory on the device needs no translation, which is as good as the largest page.
uint64_t page_bytes_of(const trace::Registered& region) {
  constexpr uint64_t kLargest = uint64_t{1} << 30;
  return region.device_memory ? kLargest : std::clamp(region.page_bytes, os::kPageBytes, kLargest);
}

}  // namespace

uint32_t Objects::Numbers::take(trace::Pid owner) {
  if (free_.empty()) {
    owners_.emplace_back(owner);
    return owners_.size() - 1;
  }
  std::ranges::pop_heap(free_, std::greater());
  const uint32_t number = free_.back();
  free_.pop_back();
  owners_[number] = owner;
  return number;
}

void Objects::Numbers::release(uint32_t number) {
  if (!std::exchange(owners_[number], std::nullopt)) return;
  free_.push_back(number);
  std::ranges::push_heap(free_, std::greater());
}

void Objects::Numbers::release_all(trace::Pid owner) {
  for (uint32_t number = 0; number < owners_.size(); ++number) {
    if (owners_[number] == owner) release(number);
  }
}

Objects::Process& Objects::process(trace::Pid pid) {
  Process& found = processes_[pid];
  found.pid = pid;
  return found;
}

void Objects::remove(const Process& process) {
  qps_.erase_if([&](const Qp& qp) { return qp.process == &process; });
  by_lkey_.erase_if([&](const Region* region) { return region->process == &process; });
  regions_.erase_if([&](const Region& region) { return region.process == &process; });
  if (process.adapter) {
    for (Numbers& numbers : adapters_[raw(*process.adapter)].numbers)
      numbers.release_all(process.pid);
    if (scenario_.adapters == Adapters::kPerProcess || process.pid == kUnrecorded) {
      adapter_numbers_.release(raw(*process.adapter));
    }
  }
  processes_.erase(process.pid);
}

void Objects::add(Process& owner, const trace::QpCreated& created, trace::StackId site) {
  qps_[created.qp] = {&owner, created, site};
}

Objects::Qp* Objects::find(QpNumber number) { return qps_.find(number); }

Objects::Qp& Objects::peer_of(const Qp& qp, QpNumber target) {
  // One on another machine has no number here, and is known by ours.
  constexpr uint32_t kElsewhere = 1U << 31;
  const QpNumber number = target != QpNumber{} ? target : qp.peer;
  const QpNumber key = number != QpNumber{} ? number : QpNumber{raw(qp.is.qp) ^ kElsewhere};
  Qp* peer = find(key);
  return LIKELY(peer != nullptr) ? *peer : invent(key, number);
}

[[gnu::noinline]] Objects::Qp& Objects::invent(QpNumber key, QpNumber number) {
  ++invented_;
  return qps_[key] = {&process(kUnrecorded), {.qp = number, .transport = Transport::kRc}};
}

void Objects::add(Process& owner, const trace::Registered& registered, trace::StackId site) {
  if (const Region* old = find(registered.rkey)) remove(*old);
  const bool pooled = scenario_.has(Remedy::kMergeRegions) ||
                      (scenario_.has(Remedy::kKeepRegistrations) && owner.adapter);
  by_lkey_[registered.lkey] = &put(owner, registered, site, pooled);
}

Objects::Region& Objects::put(Process& owner, const trace::Registered& registered,
                              trace::StackId site, bool pooled) {
  const uint8_t least = scenario_.has(Remedy::kHugePages) ? kHugePageShift : 0;
  const auto shift = std::max<uint8_t>(std::bit_width(page_bytes_of(registered)) - 1, least);
  return regions_[registered.rkey] = {&owner, registered, site, pooled, shift};
}

Objects::Region* Objects::find(RKey key) { return regions_.find(key); }

Objects::Region* Objects::find(LKey key) {
  Region* const* found = by_lkey_.find(key);
  return found != nullptr ? *found : nullptr;
}

Objects::Region& Objects::find_or_invent(RKey key, Process& owner) {
  Region* known = find(key);
  return LIKELY(known != nullptr) ? *known : invent(key, owner);
}

[[gnu::noinline]] Objects::Region& Objects::invent(RKey key, Process& owner) {
  ++invented_;
  return put(owner, {.rkey = key}, {}, scenario_.has(Remedy::kMergeRegions));
}

void Objects::remove(const Region& region) {
  if (find(region.is.lkey) == &region) by_lkey_.erase(region.is.lkey);
  regions_.erase(region.is.rkey);
}

void Objects::forget_invented() {
  remove(process(kUnrecorded));
  regions_.erase_if([this](const Region& region) {
    if (find(region.is.lkey) == &region) return false;
    if (region.has_own_id()) release(region.adapter, ContextType::kMpt, raw(region.id));
    return true;
  });
  invented_ = 0;
}

[[gnu::noinline]] AdapterId Objects::adapter_of(Process& process) {
  if (process.adapter) return *process.adapter;
  const bool shares = scenario_.adapters == Adapters::kPerHost && process.pid != kUnrecorded;
  if (shares && hosts_.contains(process.host)) return *(process.adapter = hosts_[process.host]);
  const uint32_t number = adapter_numbers_.take(process.pid);
  require(number < kMaxAdapters, "the trace needs more than 4,096 adapters; try --adapters host");
  if (number == adapters_.size()) adapters_.emplace_back();
  adapters_[number].user = process.pid;
  if (shares) hosts_[process.host] = AdapterId(number);
  return *(process.adapter = AdapterId(number));
}

uint32_t Objects::take(Process& process, ContextType type) {
  const AdapterId adapter = adapter_of(process);
  const uint32_t number = adapters_[raw(adapter)].numbers[raw(type)].take(process.pid);
  model_.introduce(adapter, type, number);
  return number;
}

void Objects::release(AdapterId adapter, ContextType type, uint32_t number) {
  adapters_[raw(adapter)].numbers[raw(type)].release(number);
}

CqId Objects::id_of(Process& process, trace::ObjectId object) {
  Cq& cq = process.cqs[scenario_.has(Remedy::kShareCqs) ? trace::ObjectId{} : object];
  if (cq.id) return *cq.id;
  cq.id = CqId{take(process, ContextType::kCqc)};
  if (tally_ != nullptr) tally_->name(*process.adapter, *cq.id, cq.created);
  return *cq.id;
}

[[gnu::noinline]] Objects::QpContexts Objects::make_contexts(Qp& qp) {
  Process& owner = *qp.process;
  const QpId id{take(owner, ContextType::kQpc)};
  if (tally_ != nullptr) tally_->name(*owner.adapter, id, {qp.is.qp, owner.pid, qp.created});
  return {{.qp = id, .cq = id_of(owner, qp.is.send_cq), .adapter = *owner.adapter},
          {.qp = id, .cq = id_of(owner, qp.is.receive_cq), .adapter = *owner.adapter}};
}

/// The first few QPs toward a process keep their contexts, and the rest take those in turn.
[[gnu::noinline]] Objects::QpContexts Objects::shared_contexts(Qp& qp, const Qp& other) {
  const Transport transport = qp.is.transport;
  const trace::Pid toward = transport == Transport::kUd ? kUnrecorded : other.process->pid;
  std::deque<QpContexts>& shared = qp.process->shared_qps[{toward, transport}];
  if (shared.size() < kSharedQps) return shared.emplace_back(make_contexts(qp));
  shared.push_back(shared.front());
  shared.pop_front();
  return shared.back();
}

const Objects::QpContexts& Objects::contexts_of(Qp& qp, const Qp& other) {
  if (UNLIKELY(!qp.contexts)) {
    qp.contexts = scenario_.has(Remedy::kShareQps) ? shared_contexts(qp, other) : make_contexts(qp);
  }
  return *qp.contexts;
}

RegionId Objects::new_id(const Region& region) {
  Process& owner = *region.process;
  const RegionId id{take(owner, ContextType::kMpt)};
  if (tally_ != nullptr) {
    tally_->name(
        *owner.adapter, id,
        {region.is.rkey, owner.pid, region.registered, region.is.length, page_bytes_of(region.is)});
  }
  return id;
}

RegionId Objects::id_to_clear(const Region& region) {
  return region.has_own_id() ? region.id : RegionId{take(*region.process, ContextType::kMpt)};
}

/// False if the region is another adapter's: the key is a wrong one, and the request fails.
[[gnu::noinline]] bool Objects::give_id(Region& region, AdapterId adapter) {
  Process& owner = *region.process;
  if (adapter_of(owner) != adapter) return false;
  if (region.pooled && !owner.pool) owner.pool = new_id(region);
  region.id = region.pooled ? *owner.pool : new_id(region);
  region.adapter = adapter;
  return true;
}

void Objects::set_buffer(End& end, Region& region, uint64_t address) {
  if (UNLIKELY(region.adapter != end.adapter) && !give_id(region, end.adapter)) return;
  end.region = region.id;
  end.address = address;
  end.page_shift = region.page_shift;
}

}  // namespace verbatim::model::replay
