#include "model/replay/replay.h"

#include "ib/global_header.h"
#include "ib/limits.h"
#include "model/host/coherence.h"
#include "model/replay/threads.h"
#include "os/mapping.h"

namespace verbatim::model::replay {
namespace {

using enum trace::Accessed::Type;
using trace::Event;
using Process = Objects::Process;
using Qp = Objects::Qp;
using Region = Objects::Region;

/// Round figures for the system call, and for pinning.
constexpr Picoseconds kRegistrationWork = 10'000 * kNanosecond;
constexpr Picoseconds kPinningWorkPerPage = 50 * kNanosecond;
constexpr size_t kMaxInvented = 1 << 18;

class Player {
 public:
  Player(uint32_t run, const Scenario& scenario, Tally* tally)
      : run_(run),
        scenario_(scenario),
        model_(scenario.nic, tally),
        objects_(scenario, model_, tally),
        threads_(model_, scenario.has(Remedy::kBatchPosts)) {
    model_.when_cleared([this](const Change& change) {
      if (Tag::of(change.origin).ends) objects_.release(change.adapter, change.type, change.number);
    });
  }

  void handle(const Event& event) {
    if (UNLIKELY(objects_.invented() > kMaxInvented)) forget_invented();
    std::visit([&](const auto& what) { on(event, what); }, event.body);
  }

  Replay finish() {
    threads_.drain();
    result_.totals = model_.totals();
    result_.duration = std::max(result_.totals.elapsed, threads_.busiest());
    if (caches_) result_.sharing = caches_->result();
    result_.sharing.processor = scenario_.processor;
    for (size_t index = 0; index < result_.totals.adapters.size(); ++index) {
      result_.users.push_back(objects_.user_of(AdapterId(index)));
    }
    return std::move(result_);
  }

 private:
  [[gnu::noinline]] void forget_invented() {
    threads_.drain();
    objects_.forget_invented();
  }

  void on(const Event& /*event*/, const auto& /*what*/) {}

  // Processes.

  void on(const Event& event, const trace::DeviceOpened& opened) {
    Process& process = objects_.process(event.process);
    if (!process.adapter) process.host = opened.host;
    process.ours = opened.run == run_;
  }

  void on(const Event& event, const trace::ProcessObserved& /*what*/) {
    on(event, trace::ProcessEnded{});
    objects_.process(event.process).observed = true;
  }

  void on(const Event& event, const trace::ThreadEnded& /*what*/) { threads_.end(event.thread); }

  void on(const Event& event, const trace::ProcessEnded& /*what*/) {
    const Process& process = objects_.process(event.process);
    if (process.adapter) threads_.drain();
    if (caches_ && process.ours) caches_->forget(event.process);
    objects_.remove(process);
  }

  // Objects.

  void on(const Event& event, const trace::CqCreated& created) {
    objects_.process(event.process).cqs.try_emplace(created.cq, Objects::Cq{event.stack});
  }

  void on(const Event& event, const trace::Destroying& destroying) {
    Process& process = objects_.process(event.process);
    process.receive_queues.erase(destroying.object);
    if (const auto cq = process.cqs.extract(destroying.object); cq && cq.mapped().id) {
      defer(event, process, ContextType::kCqc, raw(*cq.mapped().id), true);
    }
  }

  void on(const Event& event, const trace::QpCreated& created) {
    objects_.add(objects_.process(event.process), created, event.stack);
  }

  void on(const Event& event, const trace::QpModified& modified) {
    Qp* qp = objects_.find(modified.qp);
    if (qp == nullptr) return;
    qp->peer = modified.peer;
    if (modified.state == IBV_QPS_RESET) {
      threads_.retire_all(*qp);
      const bool own_queue = qp->is.receive_queue == qp->is.object;
      if (own_queue) qp->process->receive_queues.erase(qp->is.receive_queue);
    }
    defer(event, *qp, false);
  }

  void on(const Event& event, const trace::QpDestroyed& destroyed) {
    Qp* qp = objects_.find(destroyed.qp);
    if (qp == nullptr) return;
    threads_.retire_all(*qp);
    defer(event, *qp, true);
    objects_.remove(destroyed.qp);
  }

  void on(const Event& event, const trace::Registered& region) {
    Process& process = objects_.process(event.process);
    objects_.add(process, region, event.stack);
    make_changes(process);
    if (!process.has_deregistered) return;
    const bool pins = (region.access & IBV_ACCESS_ON_DEMAND) == 0;
    const uint64_t pages = pins ? region.length / std::max(region.page_bytes, os::kPageBytes) : 0;
    threads_[event.thread].work(kRegistrationWork + Picoseconds(pages) * kPinningWorkPerPage);
  }

  void on(const Event& event, const trace::Deregistered& gone) {
    Region* region = objects_.find(gone.rkey);
    if (region == nullptr) return;
    Process& owner = *region->process;
    if (owner.adapter && !scenario_.has(Remedy::kKeepRegistrations)) {
      defer(event, owner, ContextType::kMpt, raw(objects_.id_to_clear(*region)), true);
    }
    objects_.remove(*region);
  }

  void defer(const Event& event, const Qp& qp, bool destroys) {
    if (!qp.contexts || scenario_.has(Remedy::kShareQps)) return;
    defer(event, *qp.process, ContextType::kQpc, raw(qp.contexts->sending.qp), destroys);
  }

  void defer(const Event& event, Process& process, ContextType type, uint32_t number,
             bool destroys) {
    process.pending.emplace_back(
        event.thread,
        Change{{}, *process.adapter, type, number, Tag{event.stack, destroys}.origin()});
  }

  [[gnu::noinline]] void make_changes(Process& process) {
    for (const auto& [thread, change] : process.pending) {
      threads_.change(threads_[thread], change);
      if (change.type != ContextType::kMpt) continue;
      process.has_deregistered = true;
      ++result_.deregistrations;
    }
    process.pending.clear();
  }

  // Requests.

  [[gnu::flatten]] void on(const Event& event, const trace::SendPosted& post) {
    Qp* qp = objects_.find(post.qp);
    if (qp == nullptr) return;
    Qp& peer = objects_.peer_of(*qp, post.target);
    if (!qp->process->ours && !peer.process->ours) return;
    if (UNLIKELY(!qp->process->pending.empty())) make_changes(*qp->process);
    Threads::Thread& thread = threads_.count(event.thread, *qp, post.slot);
    if (is_in(post.opcode, kLocalOnly)) return;

    Request request = begin_request(*qp, peer, post.opcode, post.length, event.stack);
    request.signalled = (post.flags & IBV_SEND_SIGNALED) != 0;
    if (!is_in(post.opcode, kSends) && post.length > 0) {
      Region& target = objects_.find_or_invent(post.rkey, *peer.process);
      const uint64_t address = target.address_of(raw(post.remote));
      if (target.process == peer.process) reach(request, target, address);
    }
    if (is_in(post.opcode, kConsumesReceive)) {
      const Objects::Progress answers =
          qp->received.qp != QpNumber{} ? qp->received : qp->process->received;
      deliver(request, peer, {{post.qp, post.slot}, answers});
    }
    result_.to_unrecorded += peer.process->pid == Objects::kUnrecorded ? 1 : 0;
    result_.doorbells += post.chained ? 0 : 1;
    std::span<const ibv_sge> sges = event.sges;
    if ((post.flags & IBV_SEND_INLINE) != 0) sges = {};
    const uint32_t window = std::max(thread.outstanding, 1U) * std::max<size_t>(sges.size(), 1);
    bool chained = post.chained;
    // The model takes one scatter entry at a time.
    for (; UNLIKELY(sges.size() > 1); sges = sges.subspan(1)) {
      threads_.post(thread, cut_off(request, sges.front()), window, std::exchange(chained, true));
    }
    if (!sges.empty()) use_buffer(request, sges.front());
    threads_.post(thread, request, window, chained);
  }

  [[gnu::noinline]] Request cut_off(Request& request, const ibv_sge& sge) {
    use_buffer(request, sge);
    Request part = request;
    part.origin = Tag{Tag::of(request.origin).site, false}.origin();
    part.opcode = is_in(request.opcode, kFetches) ? Opcode::kRead : Opcode::kWrite;
    part.bytes = std::min(sge.length, request.bytes);
    part.signalled = false;
    request.local.region = kNoRegion;
    request.bytes -= part.bytes;
    request.remote.address += part.bytes;
    return part;
  }

  void use_buffer(Request& request, const ibv_sge& sge) {
    Region* region = sge.length > 0 ? objects_.find(LKey{sge.lkey}) : nullptr;
    if (region == nullptr) return;
    const uint64_t address = region->address_of(sge.addr);
    objects_.set_buffer(request.local, *region, address);
    if (!is_followed(*region)) return;
    dma(request, *region, address, sge.length, is_in(request.opcode, kFetches) ? kStore : kLoad);
  }

  Request begin_request(Qp& from, Qp& to, Opcode opcode, uint64_t length, trace::StackId site) {
    // The model knows these two by their like.
    if (opcode == Opcode::kAtomicWrite) opcode = Opcode::kWrite;
    if (opcode == Opcode::kFlush) opcode = Opcode::kRead;
    const auto bytes = static_cast<uint32_t>(std::min(length, limits::kMessageBytes));
    ++result_.requests;
    result_.bytes += bytes;
    return {.local = objects_.contexts_of(from, to).sending,
            .remote = objects_.contexts_of(to, from).receiving,
            .bytes = bytes,
            .opcode = opcode,
            .reliable = is_reliable(from.is.transport) && is_reliable(to.is.transport),
            .origin = Tag{site}.origin()};
  }

  /// The remote side of a Write, a Read or an atomic.
  void reach(Request& request, Region& region, uint64_t address) {
    const bool atomic = is_in(request.opcode, kAtomics);
    if (atomic && scenario_.has(Remedy::kSpreadAtomics)) {
      address ^= trace::mix(result_.requests) % kAtomicShards * host::kLineBytes;
    }
    objects_.set_buffer(request.remote, region, address);
    if (!is_followed(region)) return;
    const host::Operation plain = request.opcode == Opcode::kRead ? kLoad : kStore;
    dma(request, region, address, request.bytes, atomic ? kAtomic : plain);
  }

  // Receives.

  void on(const Event& event, const trace::ReceivePosted& post) {
    auto& posted = objects_.process(event.process).receive_queues[post.queue].posted;
    if (event.sges.empty()) posted.push_back({{}, post.slot, true});
    for (const ibv_sge& sge : event.sges) {
      posted.push_back({sge, post.slot, &sge == &event.sges.back()});
    }
    while (posted.size() > limits::kQueueDepth * limits::kSges) posted.pop_front();
  }

  static Objects::ReceiveQueue& queue_of(const Qp& qp) {
    return qp.process->receive_queues[qp.is.receive_queue];
  }

  [[gnu::noinline, gnu::flatten]] void deliver(Request& request, Qp& to,
                                               const Objects::ReceiveQueue::Message& message) {
    if (to.process->pid == Objects::kUnrecorded) return;
    Objects::ReceiveQueue& queue = queue_of(to);
    if (!request.reliable && queue.posted.empty()) return;
    if (queue.unpolled.size() < 2 * limits::kQueueDepth) queue.unpolled.push_back(message);
    fill_receive(request, to, is_in(request.opcode, kSends) ? request.bytes : 0);
  }

  /// Consumes the oldest receive, if one is known.
  void fill_receive(Request& request, const Qp& to, uint64_t bytes) {
    if (to.is.transport == Transport::kUd) bytes += sizeof(GlobalHeaderBytes);
    auto& posted = queue_of(to).posted;
    for (bool last = false; !last && !posted.empty(); posted.pop_front()) {
      const ibv_sge& sge = posted.front().sge;
      last = posted.front().last;
      const uint64_t part = std::min<uint64_t>(bytes, sge.length);
      bytes -= part;
      Region* region = part > 0 ? objects_.find(LKey{sge.lkey}) : nullptr;
      if (region == nullptr) continue;
      const uint64_t address = region->address_of(sge.addr);
      if (request.remote.region == kNoRegion) objects_.set_buffer(request.remote, *region, address);
      if (is_followed(*region)) dma(request, *region, address, part, kStore);
    }
  }

  [[gnu::flatten]] void on(const Event& /*event*/, const trace::Polled& polled) {
    Qp* qp = objects_.find(polled.qp);
    if (qp == nullptr) return;
    if (!polled.receive) return threads_.retire(*qp, polled.slot);

    Objects::ReceiveQueue& queue = queue_of(*qp);
    const bool succeeded = polled.status == IBV_WC_SUCCESS;
    const bool unfilled = !queue.posted.empty() && queue.posted.front().slot == polled.slot;
    Request request;
    if (succeeded && !queue.unpolled.empty()) {
      // An answer shows that the question has arrived, though nobody polled for that.
      const auto [self, answers] = queue.unpolled.front();
      queue.unpolled.pop_front();
      qp->received = qp->process->received = self;
      Qp* asker = objects_.find(answers.qp);
      if (asker != nullptr && asker->process == qp->process) threads_.retire(*asker, answers.slot);
    } else if (succeeded && qp->process->ours) {
      request = begin_request(objects_.peer_of(*qp), *qp, Opcode::kSend, polled.bytes, {});
      if (unfilled) fill_receive(request, *qp, polled.bytes);
      return issue_unrecorded(request);
    }
    // The Send had to wait for its receive, or the receive was flushed.
    if (unfilled) fill_receive(request, *qp, succeeded ? polled.bytes : 0);
  }

  /// A trace has this only for a request from another machine. A Send shows when it is polled.
  void on(const Event& /*event*/, const trace::Arrived& arrived) {
    Qp* qp = objects_.find(arrived.responder);
    if (qp == nullptr || !qp->process->ours || is_in(arrived.opcode, kSends | kLocalOnly)) return;
    Request request = begin_request(objects_.peer_of(*qp), *qp, arrived.opcode, arrived.length, {});
    if (Region* region = objects_.find(arrived.region)) reach(request, *region, arrived.address);
    if (is_in(arrived.opcode, kConsumesReceive)) deliver(request, *qp, {});
    issue_unrecorded(request);
  }

  void issue_unrecorded(const Request& request) {
    ++result_.from_unrecorded;
    threads_.post_unrecorded(request);
  }

  // The host's caches.

  [[gnu::noinline]] host::Coherence& caches() {
    if (!caches_) caches_.emplace(scenario_.processor);
    return *caches_;
  }

  bool follows(const Process& process) const { return process.ours && scenario_.follows_lines; }

  uint64_t now_ns() const { return model_.now() / kNanosecond; }

  bool is_followed(const Region& region) const {
    return region.process->observed && follows(*region.process) && !region.is.device_memory;
  }

  [[gnu::noinline]] void dma(const Request& request, const Region& region, uint64_t address,
                             uint64_t length, host::Operation operation) {
    if (length == 0) return;
    caches().access({region.process->pid, host::kNic, Tag::of(request.origin).site,
                     address % limits::kAddressEnd, std::min(length, limits::kMessageBytes),
                     operation, 1, 0, now_ns()});
  }

  void on(const Event& event, const trace::Accessed& access) {
    if (!follows(objects_.process(event.process))) return;
    const host::Bounces bounces =
        caches()
            .access({event.process, event.thread, event.stack, access.address, access.length,
                     access.type, access.count, access.width, now_ns()})
            .bounces;
    // In a run over many lines, the prefetcher hides all but one.
    const uint64_t lines = std::max<uint64_t>(access.length / host::kLineBytes, 1);
    const uint64_t stall =
        bounces.stall_ns - (scenario_.has(Remedy::kPadLines) ? bounces.false_stall_ns : 0);
    if (stall == 0) return;
    result_.stalled = true;
    threads_[event.thread].work(Picoseconds(stall / lines) * kNanosecond);
  }

  void on(const Event& event, const trace::PagesLost& lost) {
    if (caches_) caches_->forget(event.process, lost.address, lost.length);
  }

  uint32_t run_;
  const Scenario& scenario_;
  NicModel model_;
  Objects objects_;
  Threads threads_;
  std::optional<host::Coherence> caches_;
  Replay result_;
};

}  // namespace

Replay play(EventSource events, uint32_t run, const Scenario& scenario, Tally* tally) {
  Player player(run, scenario, tally);
  events([&](const Event& event) { player.handle(event); });
  return player.finish();
}

}  // namespace verbatim::model::replay
