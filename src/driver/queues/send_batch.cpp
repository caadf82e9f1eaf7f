// A send queue's part in the ibv_wr_*() interface.

#include "driver/queues/send_queue.h"

namespace verbatim::driver {
namespace {

/// No QP has this number.
constexpr QpNumber kUnaddressed{UINT32_MAX};

}  // namespace

void SendQueue::begin() {
  // In a forked child the lock may be held for ever, and the ring is not there.
  const bool usable = driver_.reader() != nullptr;
  if (!driver_.inherited()) lock_.lock();
  current_ = nullptr;
  batch_size_ = 0;
  batch_error_ = usable ? 0 : EINVAL;
}

[[gnu::noinline, gnu::cold]] void SendQueue::fail_batch(int error, const Shape& request) {
  if (batch_error_ == 0) batch_error_ = refuse("wr_complete", error, request);
  current_ = nullptr;
}

[[gnu::flatten]] nic::WorkRequest* SendQueue::stage(Opcode opcode, uint64_t wr_id, uint32_t flags) {
  if (const int error = batch_error_ != 0 ? batch_error_ : admit(raw(opcode), batch_size_)) {
    fail_batch(error, {raw(opcode)});
    return nullptr;
  }
  current_ = &ring_.at(block().send.tail.load(std::memory_order_relaxed) + batch_size_);
  current_->sge_count = 0;
  nic::WorkRequest& request = current_->request;
  start(request, opcode, flags & ~IBV_SEND_INLINE, batch_size_++);
  wr_ids_[request.slot & mask_] = wr_id;
  request.length = 0;
  request.target = kUnaddressed;
  return &request;
}

[[gnu::flatten]] void SendQueue::stage_data(nic::SgeList sges) {
  if (current_ == nullptr) return fail_batch(EINVAL);
  nic::WorkRequest& request = current_->request;
  request.flags &= ~IBV_SEND_INLINE;
  if (const int error = measure(request, sges))
    return fail_batch(error, {raw(request.opcode), sges.size()});
  current_->store(sges);
}

[[gnu::flatten]] void SendQueue::stage_entry(ibv_sge sge) { stage_data({&sge, 1}); }

void SendQueue::stage_inline(const void* bytes, size_t length) {
  if (current_ == nullptr) return fail_batch(EINVAL);
  nic::WorkRequest& request = current_->request;
  if (!is_in(request.opcode, kSends | kWrites) || length > inline_bytes_ ||
      request.length + length > inline_bytes_ || (bytes == nullptr && length != 0)) {
    return fail_batch(EINVAL, {raw(request.opcode), 0, request.length + length});
  }
  std::copy_n(static_cast<const std::byte*>(bytes), length, current_->payload() + request.length);
  request.flags |= IBV_SEND_INLINE;
  request.length += length;
}

void SendQueue::check_destinations() {
  for (uint32_t index = 0; index < batch_size_; ++index) {
    const nic::WorkRequest& request = ring_.at(block().send.tail + index).request;
    if (request.target == kUnaddressed && !is_in(request.opcode, kLocalOnly)) fail_batch(EINVAL);
  }
}

[[gnu::flatten]] int SendQueue::commit() {
  if (transport_ == Transport::kUd || transport_ == Transport::kXrcSend) check_destinations();
  const int error = batch_error_;
  if (error == 0) {
    nic::Reader& reader = *this_thread.reader;
    nic::SendState& state = block().send;
    const uint64_t tail = state.tail.load(std::memory_order_relaxed);
    if (trace::active()) trace_batch();
    posted_ += batch_size_;
    for (uint32_t done = 0; done < batch_size_; ++done) {
      nic::StoredRequest& stored = ring_.at(tail + done);
      ibv_sge scratch;
      if (try_now(reader, stored.request, stored.sges(scratch))) continue;
      if (done > 0) state.head = tail + done;
      publish(tail + batch_size_);
      break;
    }
  }
  abort();
  return error;
}

void SendQueue::abort() {
  current_ = nullptr;
  lock_.unlock();
}

[[gnu::noinline, gnu::cold]] void SendQueue::trace_batch() const {
  for (uint32_t index = 0; index < batch_size_; ++index) {
    nic::StoredRequest& stored = ring_.at(block().send.tail + index);
    ibv_sge scratch;
    trace_post(stored.request, stored.sges(scratch), index > 0);
  }
}

}  // namespace verbatim::driver
