#include "driver/queues/published_qp.h"

#include "trace/writer.h"

namespace verbatim::driver {

void PublishedQp::publish(nic::QpContext initial, ibv_qp_state state, Endpoint endpoint,
                          CompletionQueue* send_cq, CompletionQueue* receive_cq) {
  Driver& driver = object_.driver();
  endpoint_ = endpoint;
  send_cq_ = send_cq;
  receive_cq_ = receive_cq;
  driver.endpoint(lease_.id()) = &endpoint_;

  initial.number = number();
  initial.transport = endpoint.transport;
  initial.host = driver.host_id();
  initial.owner = driver.self();
  initial.events = object_.owner().events().handle();
  initial.subject = object_.subject();
  initial.block_offset = endpoint.sends->block_offset();
  initial.send_queue = endpoint.sends->place();
  const std::shared_lock nothing_moves(driver.placement());
  if (endpoint.receives != nullptr) initial.receive_queue = endpoint.receives->place();
  if (send_cq != nullptr) initial.send_cq = send_cq->place();
  if (receive_cq != nullptr) initial.receive_cq = receive_cq->place();
  const nic::Subject receives = endpoint.shares_receives ? initial.srq_subject : initial.subject;
  trace::emit_call(trace::QpCreated{number(), traced(initial.subject), traced(initial.pd),
                                    traced(initial.send_cq.subject),
                                    traced(initial.receive_cq.subject), traced(receives),
                                    endpoint.sends->depth(), initial.transport});
  lease_.change([&] {
    context() = initial;
    lease_.guard().live = state;
  });
}

void PublishedQp::withdraw() {
  {
    const std::shared_lock nothing_moves(object_.driver().placement());
    lease_.change([&] { context() = {}; });
  }
  purge_completions();
  purge_events(object_);
  trace::emit_call(trace::QpDestroyed{number()});
}

void PublishedQp::finish_reset() {
  purge_completions();
  endpoint_.sends->forget_posts();
  if (endpoint_.receives == nullptr || endpoint_.shares_receives) return;
  lease_.change([&] { endpoint_.receives->reset(); });
  endpoint_.next_receive = static_cast<uint32_t>(endpoint_.receives->ring().header().head);
}

void PublishedQp::purge_completions() {
  if (send_cq_ != nullptr) send_cq_->purge(endpoint_);
  if (receive_cq_ != nullptr && receive_cq_ != send_cq_) receive_cq_->purge(endpoint_);
}

}  // namespace verbatim::driver
