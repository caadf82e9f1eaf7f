// Takes completions out of a CQ.

#include "driver/queues/completion_queue.h"
#include "trace/writer.h"

namespace verbatim::driver {
namespace {

using nic::Completion;

/// A spinning poller gives way now and then, in case its peer needs this core.
constexpr uint32_t kPollsPerYield = 1024;
/// How long a receive may hold up later ones, if its sender has been stopped in mid-copy.
constexpr std::chrono::milliseconds kOrderPatience{100};

/// Holds an SRQ's lock, since a resize may move it. A QP's own queue needs none.
std::unique_lock<os::BiasedLock> lock_if_shared(const Endpoint& endpoint) {
  if (!endpoint.shares_receives) return {};
  return std::unique_lock(endpoint.receives->lock());
}

bool is_duplicate(const Endpoint& endpoint, Completion completion) {
  return completion.kind == Completion::kAbandoned &&
         !endpoint.receives->holds(completion.slot, completion.immediate);
}

void describe(ibv_wc& result, const Endpoint& endpoint, Completion completion) {
  result = {.status = ibv_wc_status(completion.status),
            .opcode = ibv_wc_opcode(completion.opcode),
            .byte_len = completion.bytes,
            .qp_num = raw(endpoint.number)};
}

bool is_ahead(const Endpoint& endpoint, uint16_t slot) {
  return endpoint.sends->block().send.ahead.load(std::memory_order_acquire) == slot + 1U;
}

[[gnu::noinline, gnu::cold]] void await_receiver(const Endpoint& endpoint, uint16_t slot) {
  os::wait_until(os::Clock::now() + kOrderPatience, [&] { return !is_ahead(endpoint, slot); });
}

}  // namespace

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

template <bool kExpress>
CompletionQueue::Look CompletionQueue::look(ibv_wc& result) {
  // Copies stay in registers across atomic loads.
  const nic::CompletionRing ring = ring_;
  const uint32_t head = head_;
  if (!ring.filled(head)) return Look::kEmpty;
  const Completion completion = ring.read(head);
  return completion.kind == Completion::kSend ? take_send<kExpress>(completion, result)
                                              : take_receive<kExpress>(completion, result);
}

template <bool kExpress>
CompletionQueue::Look CompletionQueue::take_send(Completion completion, ibv_wc& result) {
  const Endpoint& endpoint = *driver().endpoint(nic::ContextId(completion.queue));
  if (completion.flags == Completion::kAhead && UNLIKELY(is_ahead(endpoint, completion.slot))) {
    if (kExpress) return Look::kAgain;
    await_receiver(endpoint, completion.slot);
  }
  if (!kExpress && trace::active()) trace_poll(endpoint.number);
  describe(result, endpoint, completion);
  result.wr_id = endpoint.sends->retire(completion.slot);
  ++head_;
  return Look::kTaken;
}

template <bool kExpress>
CompletionQueue::Look CompletionQueue::take_receive(Completion completion, ibv_wc& result) {
  Endpoint& endpoint = *driver().endpoint(nic::ContextId(completion.queue));
  if (kExpress && UNLIKELY(endpoint.shares_receives || completion.kind != Completion::kReceive)) {
    return Look::kAgain;
  }
  ReceiveQueue& queue = *endpoint.receives;
  const auto guard = lock_if_shared(endpoint);
  if (UNLIKELY(is_duplicate(endpoint, completion))) {
    ++head_;
    return Look::kAgain;
  }
  if (!endpoint.shares_receives) {
    const auto early =
        static_cast<int32_t>(queue.position_of(completion.slot) - endpoint.next_receive);
    if (UNLIKELY(early > 0)) {
      if (!kExpress) bring_forward(endpoint);
      return Look::kAgain;
    }
    if (early == 0) ++endpoint.next_receive;
  }
  describe(result, endpoint, completion);
  result.wc_flags = completion.flags;
  if (completion.kind == Completion::kReceive) result.imm_data = completion.immediate;
  if (endpoint.transport == Transport::kUd) {
    const nic::Origin& origin = queue.ring().origin(completion.slot);
    result.src_qp = raw(origin.qp);
    result.slid = raw(origin.lid);
    result.sl = origin.service_level;
    result.pkey_index = origin.pkey_index;
  } else if (!kExpress && endpoint.transport == Transport::kXrcSrq) {
    result.qp_num = raw(queue.ring().origin(completion.slot).qp);
  }
  if (!kExpress && trace::active()) trace_poll(endpoint.number);
  result.wr_id = queue.retire(completion.slot);
  moderation_.count_receive();
  ++head_;
  return Look::kTaken;
}

bool CompletionQueue::take(ibv_wc& result) {
  Look outcome = Look::kAgain;
  while (outcome == Look::kAgain) outcome = look<false>(result);
  if (outcome == Look::kEmpty) moderation_.ran_dry();
  return outcome == Look::kTaken;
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

void CompletionQueue::note_poll(bool found_any) {
  // A store would take the line from producers that are checking for room.
  if (ring_.header().head.load(std::memory_order_relaxed) != head_) ring_.release_before(head_);
  announced_.store(false, std::memory_order_relaxed);
  empty_polls_ = found_any ? 0 : empty_polls_ + 1;
}

void CompletionQueue::finish_poll(bool found_any) {
  note_poll(found_any);
  if (UNLIKELY(owes_event_.load(std::memory_order_relaxed))) announce_leftovers();
  lock_.unlock();
}

/// The express lane, for the CQ's own thread. It makes no call that returns, and so needs few
/// registers saved. The full lane takes over wherever there is more to do.
[[gnu::flatten]] int CompletionQueue::poll(std::span<ibv_wc> completions) {
  if (UNLIKELY(!driver().needs_no_attention() || trace::active() || !lock_.try_lock_biased())) {
    return poll_in_full(completions);
  }
  if (UNLIKELY(moderation_.is_resting() || empty_polls_ >= kPollsPerYield)) {
    lock_.unlock_biased();
    return poll_in_full(completions);
  }
  size_t count = 0;
  for (; count < completions.size(); ++count) {
    const Look outcome = look<true>(completions[count]);
    if (outcome == Look::kTaken) continue;
    if (UNLIKELY(outcome == Look::kAgain || moderation_.is_due())) return go_on(completions, count);
    break;
  }
  note_poll(count > 0);
  if (UNLIKELY(owes_event_.load(std::memory_order_relaxed))) return go_on(completions, count);
  lock_.unlock_biased();
  return static_cast<int>(count);
}

[[gnu::noinline, gnu::flatten]] int CompletionQueue::poll_in_full(std::span<ibv_wc> completions) {
  if (UNLIKELY(!driver().attend())) return -EINVAL;
  begin_poll();
  return go_on(completions, 0);
}

[[gnu::noinline, gnu::flatten]] int CompletionQueue::go_on(std::span<ibv_wc> completions,
                                                           size_t count) {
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
