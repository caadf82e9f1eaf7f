#include "driver/queues/completion_queue.h"

#include "driver/domains.h"
#include "nic/queues/notification.h"
#include "trace/writer.h"

namespace verbatim::driver {
namespace {

nic::CqPlace with_capacity(const Driver& driver, nic::CqPlace place, int64_t capacity) {
  require(capacity > 0 && capacity <= limits::kCqDepth, "cqe is not between 1 and max_cqe");
  const uint32_t needed = static_cast<uint32_t>(capacity) + 1;
  place.entries = std::bit_ceil(needed);
  place.withheld = driver.seed() ? place.entries - needed : 0;
  return place;
}

nic::CqPlace place_for(const ibv_cq_init_attr_ex& attributes, nic::Subject subject) {
  constexpr uint64_t kTimestamps =
      IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK;
  constexpr uint32_t kKnownFlags =
      IBV_CREATE_CQ_ATTR_SINGLE_THREADED | IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN;
  const uint32_t flags =
      (attributes.comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS) != 0 ? attributes.flags : 0;
  require(attributes.comp_vector < limits::kCompletionVectors, "there is no such vector");
  require(attributes.comp_mask < IBV_CQ_INIT_ATTR_MASK_PD << 1, "comp_mask has unknown bits");
  require((flags & ~kKnownFlags) == 0, "the flags have unknown bits", EOPNOTSUPP);
  require((attributes.wc_flags & ~(IBV_WC_STANDARD_FLAGS | kTimestamps)) == 0,
          "wc_flags asks for fields that this device does not have", EOPNOTSUPP);
  return {.subject = subject,
          .timestamps = (attributes.wc_flags & kTimestamps) != 0,
          .ignore_overrun = (flags & IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN) != 0};
}

}  // namespace

CompletionQueue::CompletionQueue(DeviceContext& device, const ibv_cq_init_attr_ex& attributes)
    : ibv_cq_ex{&device.context, attributes.channel, attributes.cq_context},
      Object(kKind, &device),
      place_(with_capacity(driver(), place_for(attributes, subject()), attributes.cqe)),
      block_(driver().heap(), nic::CompletionRing::bytes_for(place_)),
      ring_(block_.data(), place_) {
  handle = raw(subject());
  cqe = static_cast<int>(ring_.capacity());
  place_.offset = block_.offset();
  if ((attributes.comp_mask & IBV_CQ_INIT_ATTR_MASK_PD) != 0) {
    require(depend_on(find<Pd>(attributes.parent_domain)).is_parent(), "the domain is a plain PD");
  }
  if (channel != nullptr) {
    place_.channel = depend_on(find<CompletionChannel>(channel)).pipe().handle();
    ++std::atomic_ref(channel->refcnt);
  }
  trace_size();
}

void CompletionQueue::trace_size() const {
  const nic::Subject through =
      channel != nullptr ? static_cast<CompletionChannel*>(channel)->subject() : nic::Subject{};
  trace::emit_call(
      trace::CqCreated{traced(subject()), traced(through), static_cast<uint32_t>(cqe)});
}

CompletionQueue::~CompletionQueue() {
  purge_events(*this);
  if (channel == nullptr) return;
  static_cast<CompletionChannel*>(channel)->pipe().purge(driver().self(), subject());
  --std::atomic_ref(channel->refcnt);
}

/// Arming a ConnectX CQ that holds completions raises an event at once, and programs have come
/// to rely on that. One that has just taken an event is about to poll, so it gets another only if
/// that poll leaves some behind. The least forgiving NIC does no such favour (C10-113).
int CompletionQueue::arm(bool solicited_only) {
  if (driver().inherited()) return EINVAL;
  // A completion that came after this would forgive a program that does not poll again.
  driver().stop_being_late();
  const std::lock_guard guard(arming_lock_);
  nic::Arming(ring_.header().arming).arm(solicited_only);
  if (trace::active()) {
    trace::emit_call(
        trace::Armed{traced(subject()), solicited_only, ring_.filled(ring_.header().head)});
  }
  if (solicited_only || channel == nullptr || driver().seed()) return 0;
  if (announced_.load(std::memory_order_relaxed)) {
    owes_event_.store(true, std::memory_order_relaxed);
  } else {
    announce_leftovers();
  }
  return 0;
}

[[gnu::noinline]] void CompletionQueue::announce_leftovers() {
  owes_event_.store(false, std::memory_order_relaxed);
  if (!ring_.filled(ring_.header().head)) return;
  const nic::Arming arming(ring_.header().arming);
  if (const uint32_t token = arming.begin(false)) {
    driver().nic().peers.post(driver().self(), place_.channel, {0, raw(subject())});
    arming.finish(token);
  }
}

void CompletionQueue::resize(int capacity) {
  nic::HostMemory& memory = driver().memory();
  // First, since a poller may hold it while it creates or changes a QP.
  const std::lock_guard no_polls(lock_);
  const std::lock_guard nothing_attaches(driver().placement());
  nic::CqPlace place = with_capacity(driver(), place_, capacity);
  QueueHeap::Block block(driver().heap(), nic::CompletionRing::bytes_for(place));
  place.offset = block.offset();
  const nic::CompletionRing ring(block.data(), place);

  const std::vector<nic::ContextId> users = driver().qp_contexts().select([&](nic::ContextId id) {
    const nic::QpContext& qp = memory.qp_context(id);
    return qp.send_cq.subject == subject() || qp.receive_cq.subject == subject();
  });
  const nic::Clear clear(memory.coherence, users);
  const std::lock_guard no_arming(arming_lock_);
  uint32_t count = 0;
  for (; ring_.filled(head_ + count); ++count) {
    require(count < static_cast<uint32_t>(capacity), "the CQ holds more completions than that");
    ring.write(count, ring_.read(head_ + count), ring_.timestamp(head_ + count));
  }
  ring.header().tail_hint = count;
  ring.header().overrun = ring_.header().overrun.load();
  ring.header().arming = ring_.header().arming.load();
  for (const nic::ContextId id : users) {
    nic::QpContext& qp = memory.qp_context(id);
    if (qp.send_cq.subject == subject()) qp.send_cq = place;
    if (qp.receive_cq.subject == subject()) qp.receive_cq = place;
  }
  head_ = 0;
  place_ = place;
  block_ = std::move(block);
  ring_ = ring;
  cqe = static_cast<int>(ring_.capacity());
  trace_size();
}

}  // namespace verbatim::driver
