#include "driver/queues/completion_queue.h"

#include "driver/domains.h"
#include "nic/queues/notification.h"
#include "trace/writer.h"

namespace verbatim::driver {
namespace {

using nic::Completion;

/// A spinning poller gives way now and then, in case its peer needs this core.
constexpr uint32_t kPollsPerYield = 1024;
/// How long a receive may hold up later ones, if its sender has been stopped in mid-copy.
constexpr std::chrono::milliseconds kOrderPatience{100};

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

/// Holds an SRQ's lock, since a resize may move it. A QP's own queue needs none.
std::unique_lock<os::BiasedLock> lock_if_shared(const Endpoint& endpoint) {
  if (!endpoint.shares_receives) return {};
  return std::unique_lock(endpoint.receives->lock());
}

bool is_duplicate(const Endpoint& endpoint, Completion completion) {
  return completion.kind == Completion::kAbandoned &&
         !endpoint.receives->holds(completion.slot, completion.immediate);
}

bool is_ahead(const Endpoint& endpoint, uint16_t slot) {
  return endpoint.sends->block().send.ahead.load(std::memory_order_acquire) == slot + 1U;
}

[[gnu::noinline, gnu::cold]] void await_receiver(const Endpoint& endpoint, uint16_t slot) {
  os::wait_until(os::Clock::now() + kOrderPatience, [&] { return !is_ahead(endpoint, slot); });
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

[[gnu::noinline, gnu::cold]] void CompletionQueue::trace_poll(QpNumber qp) const {
  const Completion completion = ring_.read(head_);
  const trace::Polled polled{traced(subject()),
                             qp,
                             completion.bytes,
                             completion.slot,
                             completion.kind != Completion::kSend,
                             completion.status};
  completion.status == IBV_WC_SUCCESS ? trace::emit(polled) : trace::emit_call(polled);
}

CompletionQueue::~CompletionQueue() {
  purge_events(*this);
  if (channel == nullptr) return;
  static_cast<CompletionChannel*>(channel)->pipe().purge(driver().self(), subject());
  --std::atomic_ref(channel->refcnt);
}

bool CompletionQueue::take(ibv_wc& result) {
  for (;;) {
    // Copies stay in registers across atomic loads.
    const nic::CompletionRing ring = ring_;
    const uint32_t head = head_;
    if (!ring.filled(head)) break;
    const Completion completion = ring.read(head);
    Endpoint& endpoint = *driver().endpoint(nic::ContextId(completion.queue));
    result = {.status = ibv_wc_status(completion.status),
              .opcode = ibv_wc_opcode(completion.opcode),
              .byte_len = completion.bytes,
              .qp_num = raw(endpoint.number),
              .wc_flags = static_cast<unsigned>(completion.flags)};
    if (completion.kind == Completion::kSend) {
      if (completion.flags == Completion::kAhead) {
        result.wc_flags = 0;
        if (UNLIKELY(is_ahead(endpoint, completion.slot)))
          await_receiver(endpoint, completion.slot);
      }
      if (trace::active()) trace_poll(endpoint.number);
      result.wr_id = endpoint.sends->retire(completion.slot);
      ++head_;
      return true;
    }
    moderation_.count_receive();
    if (take_receive(endpoint, completion, result)) return true;
  }
  moderation_.ran_dry();
  return false;
}

/// Returns false if the head of the ring has to be looked at again.
bool CompletionQueue::take_receive(Endpoint& endpoint, Completion completion, ibv_wc& result) {
  ReceiveQueue& queue = *endpoint.receives;
  const auto guard = lock_if_shared(endpoint);
  if (UNLIKELY(is_duplicate(endpoint, completion))) {
    ++head_;
    return false;
  }
  if (!endpoint.shares_receives) {
    const auto early =
        static_cast<int32_t>(queue.position_of(completion.slot) - endpoint.next_receive);
    if (UNLIKELY(early > 0)) {
      bring_forward(endpoint);
      return false;
    }
    if (early == 0) ++endpoint.next_receive;
  }
  if (completion.kind == Completion::kReceive) result.imm_data = completion.immediate;
  if (endpoint.transport == Transport::kUd) {
    const nic::Origin& origin = queue.ring().origin(completion.slot);
    result.src_qp = raw(origin.qp);
    result.slid = raw(origin.lid);
    result.sl = origin.service_level;
    result.pkey_index = origin.pkey_index;
  } else if (endpoint.transport == Transport::kXrcSrq) {
    result.qp_num = raw(queue.ring().origin(completion.slot).qp);
  }
  if (trace::active()) trace_poll(endpoint.number);
  result.wr_id = queue.retire(completion.slot);
  ++head_;
  return true;
}

/// A queue's receives complete in the order they were posted, but senders of datagrams race.
/// This waits for the one that is due and puts it at the head, or else gives up on it.
[[gnu::noinline, gnu::cold]] void CompletionQueue::bring_forward(Endpoint& endpoint) {
  uint32_t place = head_;
  const auto found = [&] {
    for (; ring_.filled(place); ++place) {
      const Completion other = ring_.read(place);
      if (nic::ContextId(other.queue) == nic::context_of(endpoint.number) &&
          other.kind != Completion::kSend && !is_duplicate(endpoint, other) &&
          endpoint.receives->position_of(other.slot) == endpoint.next_receive) {
        return true;
      }
    }
    return false;
  };
  // Its sender may be waiting for the room that we have made.
  ring_.release_before(head_);
  const bool lossy = place_.ignore_overrun || ring_.header().overrun;
  if (!os::wait_until(lossy ? os::Time{} : os::Clock::now() + kOrderPatience, found)) {
    ++endpoint.next_receive;
    return;
  }
  const Completion due = ring_.read(place);
  const uint64_t time = ring_.timestamp(place);
  for (; place != head_; --place) move(place - 1, place);
  ring_.write(head_, due, time);
}

/// Gives way before looking, not after. An answer of "empty" that is a time slice old lets the
/// peer's disconnection, which came later, overtake its last message.
void CompletionQueue::begin_poll() {
  lock_.lock();
  moderation_.wait();
  if (LIKELY(empty_polls_ < kPollsPerYield)) return;
  empty_polls_ = 0;
  lock_.unlock();
  os::sys(SYS_sched_yield);
  lock_.lock();
}

void CompletionQueue::finish_poll(bool found_any) {
  // A store would take the line from producers that are checking for room.
  if (ring_.header().head.load(std::memory_order_relaxed) != head_) ring_.release_before(head_);
  announced_.store(false, std::memory_order_relaxed);
  if (UNLIKELY(owes_event_.load(std::memory_order_relaxed))) {
    announce_leftovers();
  }
  empty_polls_ = found_any ? 0 : empty_polls_ + 1;
  lock_.unlock();
}

[[gnu::flatten]] int CompletionQueue::poll(std::span<ibv_wc> completions) {
  if (UNLIKELY(!driver().attend())) {
    return -EINVAL;
  }
  begin_poll();
  size_t count = 0;
  while (count < completions.size() && take(completions[count])) ++count;
  finish_poll(count > 0);
  return static_cast<int>(count);
}

int CompletionQueue::start() {
  if (!driver().attend()) return EINVAL;
  begin_poll();
  const int result = next();
  if (result != 0) finish_poll(false);
  return result;
}

[[gnu::flatten]] int CompletionQueue::next() {
  if (!take(current_)) return ENOENT;
  status = current_.status;
  wr_id = current_.wr_id;
  return 0;
}

void CompletionQueue::end() { finish_poll(true); }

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

void CompletionQueue::purge(Endpoint& endpoint) {
  const std::lock_guard guard(lock_);
  uint32_t end = head_;
  while (ring_.filled(end)) ++end;
  // Producers own the places from the end on, so what is kept moves toward it.
  uint32_t kept = end;
  for (uint32_t place = end; place-- != head_;) {
    const Completion completion = ring_.read(place);
    if (nic::ContextId(completion.queue) != nic::context_of(endpoint.number)) {
      move(place, --kept);
    } else if (completion.kind != Completion::kSend) {
      const auto shared_guard = lock_if_shared(endpoint);
      if (!is_duplicate(endpoint, completion)) endpoint.receives->retire(completion.slot);
    }
  }
  ring_.release_before(head_ = kept);
}

}  // namespace verbatim::driver
