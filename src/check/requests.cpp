// The way of a request, and the order that each step of it makes.

#include "check/analyser.h"
#include "check/rules/rules.h"

namespace verbatim::check {
namespace {

/// Whoever loads the word that one of these changed may trust the Writes before it.
constexpr OpcodeSet kWordUpdates = kAtomics | set_of(Opcode::kAtomicWrite);

void retire_sends(Thread& thread, Qp& qp, const Request& last, bool succeeded) {
  for (RequestPtr request; request.get() != &last; qp.sends.pop_front()) {
    request = qp.sends.front();
    request->retired = thread.now;
    thread.clock.join(request->clock);
    if (request->is_one_of(kFlushing) && (succeeded || request.get() != &last) &&
        request->arrived) {
      qp.placed.witness(thread.now, request->sequence);
    }
    if (!qp.unfenced.empty() && qp.unfenced.front() == request) qp.unfenced.pop_front();
  }
}

void retire_receive(Thread& thread, Request& receive, bool succeeded) {
  receive.retired = thread.now;
  thread.clock.join(receive.clock);
  const RequestPtr message = std::exchange(receive.message, nullptr);
  if (!message) return;
  thread.clock.join(message->clock);
  if (succeeded) message->qp->placed.witness(thread.now, message->sequence);
}

}  // namespace

RequestPtr Analyser::new_request(const Actor& actor, trace::ObjectId queue) {
  auto request = std::make_shared<Request>();
  request->queue = queue;
  request->origin = actor.origin;
  request->posted = actor.thread.now;
  world_.timeline.hand_over(actor.thread, request->clock);
  ++actor.thread.activity;
  for (const ibv_sge& sge : sges_) {
    if (sge.length == 0) continue;
    Segment segment{sge, world_.find(LKey{sge.lkey})};
    if (segment.region && (segment.region->registered.process != actor.process.pid ||
                           !segment.region->named_bytes().holds(segment.named_bytes()))) {
      segment.region = nullptr;
    }
    request->segments.push_back(std::move(segment));
  }
  return request;
}

void Analyser::claim_buffers(Process& process, const RequestPtr& request) {
  const Mark::Role role = request->fills_its_buffers() ? Mark::kDestination : Mark::kSource;
  if (request->has(IBV_SEND_INLINE)) {
    for (const Segment& segment : std::exchange(request->segments, {})) {
      access(process, segment.named_bytes(), {role, request});
    }
  }
  rules::check_segments(world_.ledger, *request);
  rules::check_regions(world_.ledger, *request);
  for (const Segment& segment : request->segments) {
    if (segment.region) access(process, segment.bytes(), {role, request, segment.region});
  }
}

void Analyser::on(const Actor& actor, const trace::SendPosted& event) {
  Qp* qp = world_.find(event.qp);
  if (qp == nullptr) return;
  rules::settle_full_queue(world_.ledger, *qp, true);
  const RequestPtr request = new_request(actor, qp->is.object);
  request->qp = world_.qps[event.qp];
  request->is = event;
  request->sequence = ++qp->last_sequence;
  if (request->has(IBV_SEND_FENCE)) {
    qp->unfenced.clear();
    qp->last_fence = request->sequence - 1;
  }
  rules::check_fences(world_, *request);
  claim_buffers(actor.process, request);
  qp->sends.push_back(request);
  // A datagram that stays on the fabric is taken off this list as it arrives.
  if (qp->is_connected_elsewhere() || qp->is.transport == Transport::kUd)
    awaiting_news_.insert(request->qp);
  if (request->is_one_of(kFetches)) qp->unfenced.push_back(request);

  if (event.opcode == Opcode::kBindWindow) world_.windows[event.rkey] = actor.origin;
  if (request->is_one_of(set_of(Opcode::kLocalInvalidate, Opcode::kSendWithInvalidate))) {
    world_.ended_keys[event.immediate] = {actor.origin, true};
  }
}

void Analyser::on(const Actor& actor, const trace::ReceivePosted& event) {
  const RequestPtr request = new_request(actor, event.queue);
  ReceiveQueue& queue = actor.process.receives[event.queue];
  request->is.slot = event.slot;
  request->longest_message = queue.longest_message;
  claim_buffers(actor.process, request);
  // An SRQ takes back a slot whose completion went with its QP.
  const RequestPtr old = std::exchange(queue.posted[event.slot], request);
  if (old) old->retired = Epoch{};
}

void Analyser::on(const Actor& actor, const trace::PostRefused& event) {
  Qp* qp = world_.find(event.qp);
  if (qp != nullptr && event.error == ENOMEM) rules::note_full_queue(actor, *qp);
}

void Analyser::on(const Actor& /*actor*/, const trace::Arrived& event) {
  const RequestPtr request = event.requester == QpNumber{}
                                 ? imagine_request(event)
                                 : world_.send(event.requester, event.slot);
  if (!request) return;
  Qp& qp = *request->qp;
  request->arrived = true;
  awaiting_news_.erase(request->qp);
  request->clock.join(qp.met);
  request->clock.join(world_.timeline.closed_past());

  if (const RequestPtr receive = world_.receive(event.receiver, event.receive_slot)) {
    receive->message = qp.last_notice = request;
    if (request->is_one_of(kSends)) {
      const uint64_t header = qp.is.transport == Transport::kUd ? sizeof(ibv_grh) : 0;
      rules::check_regions(world_.ledger, *receive);
      rules::check_filling(world_.ledger, world_.processes.at(receive->origin.process).shadow,
                           *receive, header + request->is.length);
    }
    // A datagram's sender learns nothing from its completion.
    if (is_reliable(qp.is.transport)) request->clock.join(receive->clock);
  }
  if (const std::shared_ptr<Region> region = world_.find(event.region)) {
    const Range bytes{event.address, event.length};
    const Mark::Role role = request->is_one_of(kWordUpdates) ? Mark::kUpdated
                            : request->is_one_of(kWrites)    ? Mark::kWritten
                                                             : Mark::kRead;
    if (role == Mark::kUpdated) {
      if (!qp.agent) qp.agent = world_.timeline.new_agent();
      const Epoch update = world_.timeline.next(*qp.agent);
      request->clock.include(update);
      qp.placed.witness(update, request->sequence);
    }
    rules::check_pages(world_.ledger, *request, *region, bytes);
    Process& owner = world_.processes.at(region->registered.process);
    if (event.opcode != Opcode::kFlush) {
      access(owner, bytes, {role, request, region, owner.device.host});
    }
  }
  if (event.opcode != Opcode::kWrite) {
    qp.last_publisher = std::max(qp.last_publisher, request->sequence);
    qp.met.join(request->clock);
  }
}

void Analyser::on(const Actor& /*actor*/, const trace::Refused& event) {
  const RequestPtr request = world_.send(event.requester, event.slot);
  if (!request) return;
  switch (event.cause) {
    case trace::Refused::kNoReceive:
      if (!std::exchange(request->found_no_receive, true)) {
        rules::report_no_receive(world_.ledger, *request, Severity::kNote);
      }
      break;
    case trace::Refused::kInvalidRequest:
    case trace::Refused::kRemoteAccess:
      rules::explain_remote_refusal(world_, *request, event);
      break;
    case trace::Refused::kLocalAccess:
      rules::explain_local_refusal(world_, *request, *request->qp);
      break;
    default: break;
  }
}

void Analyser::on(const Actor& /*actor*/, const trace::Completed& event) {
  Qp* qp = world_.find(event.qp);
  if (qp == nullptr) return;
  if (Cq* cq = world_.cq_of(*qp, event.receive)) add_completion(*cq);
  ++qp->unpolled[event.receive ? 1 : 0];
  qp->failed |= event.status != IBV_WC_SUCCESS;

  const RequestPtr request =
      event.receive ? world_.receive(event.qp, event.slot) : qp->find(event.slot);
  completing_[event.qp] = request;
  if (!request) return;
  if (event.receive && event.status == IBV_WC_LOC_PROT_ERR) {
    rules::explain_local_refusal(world_, *request, *qp);
  } else if (event.status == IBV_WC_RNR_RETRY_EXC_ERR) {
    rules::report_no_receive(world_.ledger, *request, Severity::kError);
  }
}

void Analyser::on(const Actor& /*actor*/, const trace::CqOverrun& event) {
  const Qp* qp = world_.find(event.qp);
  if (qp == nullptr) return;
  const auto& cqs = world_.owner_of(*qp).cqs;
  if (const auto cq = cqs.find(event.cq); cq != cqs.end()) {
    rules::report_overrun(world_.ledger, cq->second, completing_[event.qp].lock().get());
  }
}

void Analyser::on(const Actor& actor, const trace::Polled& event) {
  take_completion(actor, event.cq);
  ++actor.thread.activity;
  Qp* qp = world_.find(event.qp);
  if (qp == nullptr) return;
  if (uint64_t& unpolled = qp->unpolled[event.receive ? 1 : 0]; unpolled > 0) --unpolled;
  const RequestPtr request =
      event.receive ? world_.receive(event.qp, event.slot) : qp->find(event.slot);
  if (!request) return;
  const bool succeeded = event.status == IBV_WC_SUCCESS;
  if (!succeeded) actor.process.last_failed = request;
  if (event.receive) {
    retire_receive(actor.thread, *request, succeeded);
    actor.process.receives[request->queue].posted.erase(event.slot);
  } else {
    if (request->qp->is_connected_elsewhere() && request->is_one_of(kFlushing | kConsumesReceive)) {
      world_.timeline.learn_everything(request->clock);
      hear_from_elsewhere();
    }
    retire_sends(actor.thread, *request->qp, *request, succeeded);
  }
}

void Analyser::drop_receives(Process& process, trace::ObjectId queue, Epoch when) {
  const auto dropped = process.receives.extract(queue);
  if (!dropped) return;
  for (const auto& [slot, receive] : dropped.mapped().posted) receive->retired = when;
}

void Analyser::drop_requests(Process& process, Qp& qp, Epoch when) {
  for (const RequestPtr& request : std::exchange(qp.sends, {})) request->retired = when;
  // Its completions leave their CQs.
  for (const bool receives : {false, true}) {
    const uint64_t purged = std::exchange(qp.unpolled[receives ? 1 : 0], 0);
    if (Cq* cq = world_.cq_of(qp, receives)) cq->remove(purged);
  }
  qp.unfenced.clear();
  qp.last_notice = nullptr;
  forget_imagined_peer(qp, when);
  drop_receives(process, qp.is.object, when);
}

}  // namespace verbatim::check
