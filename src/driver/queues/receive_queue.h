#pragma once

#include "driver/driver.h"
#include "driver/queues/report_post.h"
#include "os/biased_lock.h"
#include "trace/writer.h"

namespace verbatim::driver {

/// The owner's side of a receive queue, a QP's own or a shared one.
///
/// Senders may complete receives in another order than they took them, so each keeps its wr_id in
/// a slot of its own until its completion is polled.
class ReceiveQueue {
 public:
  /// The sizes have been checked, and are rounded up here.
  ReceiveQueue(Driver& driver, nic::Subject owner, uint32_t depth, uint32_t sges);

  uint32_t depth() const { return depth_; }
  uint32_t sges() const { return sges_; }
  nic::RingPlace place() const { return place_; }
  const nic::ReceiveRing& ring() const { return ring_; }
  os::BiasedLock& lock() { return lock_; }

  /// Returns an errno value, and then names the request that failed.
  int post(const char* verb, ibv_recv_wr* list, ibv_recv_wr** failed) {
    const std::lock_guard guard(lock_);
    for (ibv_recv_wr* wr = list; wr != nullptr; wr = wr->next) {
      const std::span<const ibv_sge> sges(wr->sg_list, static_cast<uint32_t>(wr->num_sge));
      if (UNLIKELY(sges.size() > sges_ || (!sges.empty() && sges.data() == nullptr))) {
        return report_post(refuse(verb, EINVAL, *wr), wr, failed);
      }
      if (UNLIKELY(slots_[cursor_].busy.load(std::memory_order_acquire) && !find_free_slot())) {
        return report_post(refuse(verb, ENOMEM, *wr), wr, failed);
      }
      if (trace::active()) trace_post(*wr);
      const uint16_t index = cursor_;
      const uint32_t position = posted_++;
      const nic::ReceiveRing ring = ring_;
      advance_cursor();
      Slot& slot = slots_[index];
      slot.wr_id = wr->wr_id;
      slot.position = position;
      slot.busy.store(true, std::memory_order_relaxed);
      ring.post(position, index, sges);
      ring.prefetch_to_post(position + 1 + nic::ReceiveRing::kLookAhead);
    }
    return 0;
  }

  // These are for the poller. On a shared queue it holds lock().

  uint32_t position_of(uint16_t slot) const { return slots_[slot].position; }
  bool holds(uint16_t slot, uint32_t position) const {
    return slots_[slot].busy.load(std::memory_order_acquire) && position_of(slot) == position;
  }
  /// Frees a slot, and returns its wr_id.
  uint64_t retire(uint16_t slot) {
    const uint64_t wr_id = slots_[slot].wr_id;
    slots_[slot].busy.store(false, std::memory_order_release);
    return wr_id;
  }

  // These need a Clear of every context that names the queue.

  void reset();
  /// Throws EINVAL if more than `depth` receives are posted. A queue never shrinks.
  void resize(uint32_t depth);

 private:
  struct Slot {
    uint64_t wr_id;
    uint32_t position;
    std::atomic<bool> busy;
  };

  /// Tells the log why, and returns `error`.
  int refuse(const char* verb, int error, const ibv_recv_wr& wr) const;

  void advance_cursor() { cursor_ = cursor_ + 1U == depth_ ? 0 : cursor_ + 1; }

  bool find_free_slot();
  void trace_post(const ibv_recv_wr& wr) const;

  os::BiasedLock lock_;
  uint16_t cursor_ = 0;
  uint32_t posted_ = 0;
  uint32_t depth_;
  uint32_t sges_;
  std::vector<Slot> slots_;
  nic::RingPlace place_;
  QueueHeap::Block block_;
  nic::ReceiveRing ring_;
  Driver& driver_;
  nic::Subject owner_;
};

}  // namespace verbatim::driver
