#pragma once

#include "driver/device_context.h"
#include "driver/endpoint.h"
#include "driver/queues/moderation.h"

namespace verbatim::driver {

class CompletionChannel : public ibv_comp_channel, public Object {
 public:
  static constexpr Kind kKind = Kind::kChannel;

  explicit CompletionChannel(DeviceContext& device)
      : ibv_comp_channel{&device.context, -1, 0},
        Object(kKind, &device),
        pipe_(driver().broker(), driver().new_handle()) {
    fd = pipe_.fd();
  }

  void* public_handle() override { return static_cast<ibv_comp_channel*>(this); }
  const EventPipe& pipe() const { return pipe_; }

 private:
  EventPipe pipe_;
};

/// The consumer's side of a CQ. ibv_cq is the start of ibv_cq_ex, so it serves as both.
class CompletionQueue : public ibv_cq_ex, public Object {
 public:
  static constexpr Kind kKind = Kind::kCq;

  CompletionQueue(DeviceContext& device, const ibv_cq_init_attr_ex& attributes);
  ~CompletionQueue() override;

  static CompletionQueue& from(ibv_cq* cq) {
    return static_cast<CompletionQueue&>(*reinterpret_cast<ibv_cq_ex*>(cq));
  }
  ibv_cq* classic() { return ibv_cq_ex_to_cq(this); }
  void* public_handle() override { return classic(); }
  const nic::CqPlace& place() const { return place_; }

  /// Returns how many it filled, or minus an errno value.
  int poll(std::span<ibv_wc> completions);

  // One completion at a time. The first two return 0 or an errno value, ENOENT if there is none.
  // Unless start() fails, the CQ stays locked until end().
  int start();
  int next();
  void end();
  ibv_wc& current() { return current_; }
  uint64_t current_time() const { return ring_.timestamp(head_ - 1); }

  int arm(bool solicited_only);
  /// Call this when the program takes an event from the channel.
  void note_event() { announced_.store(true, std::memory_order_relaxed); }

  void resize(int capacity);
  /// Drops the completions of an endpoint that has been reset or withdrawn.
  void purge(Endpoint& endpoint);

 private:
  /// What came of a look at the head of the ring. An express one leaves the next to the full lane.
  enum class Look : uint8_t { kTaken, kEmpty, kAgain };

  int poll_in_full(std::span<ibv_wc> completions);
  /// Finishes a poll that has the lock, and has filled `count` of them.
  int go_on(std::span<ibv_wc> completions, size_t count);
  bool take(ibv_wc& result);
  template <bool kExpress>
  Look look(ibv_wc& result);
  template <bool kExpress>
  Look take_send(nic::Completion completion, ibv_wc& result);
  template <bool kExpress>
  Look take_receive(nic::Completion completion, ibv_wc& result);
  void bring_forward(Endpoint& endpoint);
  void begin_poll();
  void note_poll(bool found_any);
  void finish_poll(bool found_any);
  void announce_leftovers();
  void trace_size() const;
  void trace_poll(QpNumber qp) const;
  void move(uint32_t from, uint32_t to) {
    ring_.write(to, ring_.read(from), ring_.timestamp(from));
  }

  os::BiasedLock lock_;
  std::atomic<bool> announced_{false};
  std::atomic<bool> owes_event_{false};
  uint32_t head_ = 0;
  uint32_t empty_polls_ = 0;
  Moderation moderation_;
  nic::CqPlace place_;
  QueueHeap::Block block_;
  nic::CompletionRing ring_;
  ibv_wc current_{};
  /// Keeps the ring in place for arm(), which a program may call while it polls.
  os::SpinLock arming_lock_;
};

}  // namespace verbatim::driver
