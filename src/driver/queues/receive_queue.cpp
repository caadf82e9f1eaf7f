#include "driver/queues/receive_queue.h"

namespace verbatim::driver {

using nic::ReceiveRing;

ReceiveQueue::ReceiveQueue(Driver& driver, nic::Subject owner, uint32_t depth, uint32_t sges)
    : depth_(driver.granted_depth(depth)),
      sges_(std::max(sges, 1U)),
      slots_(std::max(depth_, 1U)),
      // In a full ring of the exact size, each post would take the line that the sender reads next.
      place_{0, 2 * std::bit_ceil(std::max(depth_, 4U)), ReceiveRing::stride_for(sges_)},
      block_(driver.heap(), ReceiveRing::bytes_for(place_)),
      ring_(block_.data(), place_),
      driver_(driver),
      owner_(owner) {
  place_.offset = block_.offset();
  ring_.header().serial = driver.memory().new_serial();
  // A queue with no room has one slot, which is never free.
  slots_[0].busy = depth_ == 0;
}

[[gnu::noinline]] bool ReceiveQueue::find_free_slot() {
  for (uint32_t tried = 0; tried < depth_; ++tried, advance_cursor()) {
    if (!slots_[cursor_].busy.load(std::memory_order_acquire)) return true;
  }
  return false;
}

[[gnu::noinline, gnu::cold]] void ReceiveQueue::trace_post(const ibv_recv_wr& wr) const {
  trace::emit_call(trace::ReceivePosted{wr.wr_id, traced(owner_), cursor_},
                   {wr.sg_list, static_cast<size_t>(wr.num_sge)});
}

void ReceiveQueue::reset() {
  const std::lock_guard guard(lock_);
  for (Slot& slot : slots_) slot.busy = depth_ == 0;
  // Positions go on counting, so what is left in the ring can never look posted.
  ring_.header().head = posted_;
  ring_.header().serial = driver_.memory().new_serial();
}

void ReceiveQueue::resize(uint32_t depth) {
  const std::lock_guard guard(lock_);
  const uint64_t head = ring_.header().head;
  require(depth >= posted_ - static_cast<uint32_t>(head), "more receives than that are posted");
  if (depth <= depth_) return;

  ReceiveQueue larger(driver_, owner_, depth, sges_);
  larger.ring_.header().head = head;
  larger.ring_.header().serial = ring_.header().serial;
  larger.ring_.header().limit = ring_.header().limit.load();
  nic::Receive receive;
  for (receive.head = static_cast<uint32_t>(head); ring_.read(receive); ++receive.head) {
    larger.ring_.post(receive.position(), receive.slot, receive.sges());
  }
  for (size_t index = 0; index < slots_.size(); ++index) {
    larger.slots_[index].wr_id = slots_[index].wr_id;
    larger.slots_[index].position = slots_[index].position;
    larger.slots_[index].busy = slots_[index].busy.load();
    larger.ring_.origin(index) = ring_.origin(index);
  }
  depth_ = larger.depth_;
  slots_ = std::move(larger.slots_);
  place_ = larger.place_;
  block_ = std::move(larger.block_);
  ring_ = larger.ring_;
}

}  // namespace verbatim::driver
