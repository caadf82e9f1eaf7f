#pragma once

#include <atomic>
#include <cstring>

#include "nic/queues/work_request.h"
#include "os/clock.h"

namespace verbatim::nic {

inline void copy_inline(SgeList sges, std::byte* to) {
  for (const ibv_sge& sge : sges) {
    to = std::copy_n(reinterpret_cast<const std::byte*>(sge.addr), sge.length, to);
  }
}

/// A request as it waits in a send ring, followed by its scatter list or its inline bytes.
struct StoredRequest {
  WorkRequest request;
  uint32_t sge_count;

  void store(SgeList sges) {
    sge_count = sges.size();
    if (request.has(IBV_SEND_INLINE)) return copy_inline(sges, payload());
    std::copy(sges.begin(), sges.end(), reinterpret_cast<ibv_sge*>(payload()));
  }

  /// `scratch` comes to describe inline bytes, whose address differs in each process.
  SgeList sges(ibv_sge& scratch) {
    if (!request.has(IBV_SEND_INLINE)) return {reinterpret_cast<ibv_sge*>(payload()), sge_count};
    scratch = {reinterpret_cast<uintptr_t>(payload()), request.length, 0};
    return {&scratch, 1};
  }

  std::byte* payload() { return reinterpret_cast<std::byte*>(this + 1); }
};

/// What fault rules have made of a request. The rest is in QpBlock::injection.
enum class InjectionStage : uint8_t { kUndecided, kSpared, kChosen, kDelivered };

/// The state of a QP's requester. It belongs to the owner while the ring is empty, and otherwise
/// to whoever holds `running`.
struct SendState {
  std::atomic<uint64_t> head;
  std::atomic<uint64_t> tail;
  /// Only ever tried, never waited for.
  std::atomic<bool> running;
  /// Set by the broker while it looks after this QP.
  std::atomic<bool> watched;
  std::atomic<bool> announces_drain;
  std::atomic<Psn> psn;
  /// A bit for each of the QP's flows that has ever had a route.
  std::atomic<uint64_t> flows_in_use;

  /// One more than the slot of a request that has its completion while its receive may have none
  /// yet, or else zero.
  std::atomic<uint32_t> ahead;

  // How far the oldest request has come.
  Verdict waiting_for;
  InjectionStage injection;
  /// The last answer that captures have been shown, or kBusy for the request alone.
  Verdict transcribed;
  /// An atomic's ticket, the next member of a multicast group, or an unreliable message's next
  /// packet.
  uint32_t progress;
  os::Time deadline;
  /// When fault rules first looked at a request. From then on, posts are timed.
  std::atomic<os::Time> faulted_since;

  bool empty() const {
    return head.load(std::memory_order_acquire) >= tail.load(std::memory_order_acquire);
  }
  void forget_attempts() {
    waiting_for = transcribed = Verdict::kDone;
    injection = InjectionStage::kUndecided;
    progress = 0;
  }
};

/// Requests that could not finish when they were posted. Most never come here.
class SendRing {
 public:
  static uint32_t stride_for(uint32_t sges, uint32_t inline_bytes) {
    const uint64_t payload = std::max<uint64_t>(sges * sizeof(ibv_sge), inline_bytes);
    return os::align_up(sizeof(StoredRequest) + payload, alignof(StoredRequest));
  }

  static uint64_t bytes_for(const RingPlace& place) {
    return uint64_t{place.entries} * (place.stride + sizeof(os::Time));
  }

  SendRing() = default;
  SendRing(std::byte* memory, const RingPlace& place)
      : memory_(memory), entries_(place.entries), stride_(place.stride) {}

  StoredRequest& at(uint64_t position) const {
    return *reinterpret_cast<StoredRequest*>(memory_ + position % entries_ * stride_);
  }
  /// See SendState::faulted_since. The times follow the ring, so that other QPs never touch them.
  os::Time& posted_at(uint64_t position) const {
    return reinterpret_cast<os::Time*>(memory_ + uint64_t{entries_} * stride_)[position % entries_];
  }
  [[gnu::noinline, gnu::cold]] void note_posted(uint64_t begin, uint64_t end) const {
    const os::Time now = os::Clock::now();
    for (uint64_t position = begin; position < end; ++position) posted_at(position) = now;
  }

 private:
  std::byte* memory_ = nullptr;
  uint32_t entries_ = 0;
  uint32_t stride_ = 0;
};

}  // namespace verbatim::nic
