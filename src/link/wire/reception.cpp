#include "link/wire/reception.h"

#include "link/send_engine.h"
#include "link/wire/packet_faults.h"
#include "link/wire/requester.h"
#include "link/wire/responder.h"

namespace verbatim::link::wire {
namespace {

using fabric::WireCounter;
using Packets = std::span<const Arrival>;

/// How long a batch waits in all for QPs and regions that others have. Then their packets are
/// dropped.
constexpr std::chrono::milliseconds kPatience{10};

/// Whether the QP takes any notice of the packet.
bool is_addressed_to(nic::Nic& nic, const nic::QpView& qp, const Arrival& packet) {
  const nic::QpContext& context = qp.context;
  const Packet own = packet_from(nic.memory, context);
  if (packet.transport != own.transport || !qp.accepts_requests()) return false;
  if (!may_communicate(packet.pkey, own.pkey)) {
    ++nic.memory.subnet[context.host].bad_pkeys;
    return false;
  }
  const Transport deaf =
      packet.kind == Packet::kRequest ? Transport::kXrcSend : Transport::kXrcReceive;
  return context.transport == Transport::kUd ||
         (qp.wire != nullptr && context.transport != deaf &&
          packet.route->source == context.path.header.destination);
}

/// Serves consecutive packets for one QP, all requests or all responses.
class Run {
 public:
  Run(const Reception& reception, Outbox& outbox, Packets packets, os::Time now)
      : reception_(reception), nic_(reception.nic), outbox_(outbox), left_(packets), now_(now) {}

  /// Takes the time that it waits from `patience`.
  void serve(os::Duration& patience) {
    const Arrival& first = left_.front();
    if (first.destination == kGeneralQp) return serve_mads();
    if (!nic_.memory.is_in_use(nic::context_of(first.destination))) {
      return drop(WireCounter::kMisaddressed);
    }
    if (!attempt()) {
      // Other QPs' answers need not wait too.
      outbox_.flush();
      const os::Time deadline = os::Clock::now() + patience;
      if (!os::wait_until(deadline, [&] { return attempt(); })) drop(WireCounter::kBusy);
      patience = deadline - os::Clock::now();
    }
    if (first.kind == Packet::kRequest || !reached_) return;
    resume(nic_, reception_.reader, first.destination, limits::kQueueDepth, Occasion::kNeed);
  }

 private:
  /// Each attempt pins afresh, so a Clear that it waits for never waits for it.
  bool attempt() {
    nic::Pipeline pipeline(nic_, reception_.reader);
    const nic::Pinned<nic::QpView> qp = pipeline.qp(left_.front().destination);
    if (qp.busy) return false;
    // A process that died while serving another's QP would leave it locked.
    reached_ = qp && qp->context.host == reception_.host && qp->liveness->alive() &&
               (qp->context.owner == nic_.self || nic_.broker.is_this_process());
    if (!reached_ || (qp->wire == nullptr && qp->context.transport != Transport::kUd)) {
      drop(WireCounter::kMisaddressed);
    } else if (qp->wire == nullptr) {
      take_each(*qp, [&](const Arrival& packet) { return take_datagram(pipeline, *qp, packet); });
    } else if (left_.front().kind == Packet::kRequest) {
      take_requests(pipeline, *qp);
    } else if (!qp->block->send.running.exchange(true, std::memory_order_acquire)) {
      take_each(*qp, [&](const Arrival& one) { return take_response(pipeline, *qp, one, now_); });
      qp->block->send.running.store(false, std::memory_order_release);
    }
    return left_.empty();
  }

  void take_requests(nic::Pipeline& pipeline, const nic::QpView& qp) {
    if (const std::unique_lock lock(Connection::of(qp).responder.lock, std::try_to_lock); lock) {
      Responder responder(pipeline, qp, outbox_);
      take_each(qp, [&](const Arrival& packet) { return responder.take(packet); });
      responder.finish(now_);
    }
    // The broker is the adapter's atomic unit. Whoever has the lock may be waiting for that.
    if (nic_.broker.is_this_process() && !nic::has_global_atomics(nic_, qp)) {
      nic::serve_mailbox(pipeline, qp);
    }
  }

  template <class Take>
  void take_each(const nic::QpView& qp, Take take) {
    for (; !left_.empty(); left_ = left_.subspan(1)) {
      if (!is_addressed_to(nic_, qp, left_.front())) {
        count(nic_, reception_.host, WireCounter::kMisaddressed);
      } else if (!take(left_.front())) {
        return;
      }
    }
  }

  void serve_mads() {
    for (const Arrival& packet : left_) {
      if (packet.transport != Transport::kUd || packet.qkey != kGeneralQKey ||
          !may_communicate(packet.pkey, kDefaultPKey) || packet.payload.size() != Mad::kBytes) {
        count(nic_, reception_.host, WireCounter::kMalformed);
        continue;
      }
      MadPacket mad{
          .peer = {
              .qp = packet.source, .qkey = packet.qkey, .global = true, .header = *packet.route}};
      std::swap(mad.peer.header.source, mad.peer.header.destination);
      mad.peer.header.hop_limit = 0;
      std::memcpy(&mad.mad, packet.payload.data(), Mad::kBytes);
      reception_.take_mad(mad);
    }
  }

  void drop(WireCounter why) { count(nic_, reception_.host, why, std::exchange(left_, {}).size()); }

  const Reception& reception_;
  nic::Nic& nic_;
  Outbox& outbox_;
  Packets left_;
  const os::Time now_;
  bool reached_ = false;
};

void serve(const Reception& reception, Packets packets, os::Duration& patience) {
  Outbox outbox(reception.nic, reception.host);
  const os::Time now = reception.inbox.read_at();
  if (has_packet_faults(reception.nic.memory, reception.host, true)) {
    for (const Arrival& packet : packets) {
      if (may_enter(reception.nic, reception.host, packet))
        Run(reception, outbox, {&packet, 1}, now).serve(patience);
    }
    return;
  }
  while (!packets.empty()) {
    const auto end = std::ranges::find_if(packets, [&](const Arrival& packet) {
      return packet.destination != packets.front().destination;
    });
    Run(reception, outbox, {packets.begin(), end}, now).serve(patience);
    packets = {end, packets.end()};
  }
}

}  // namespace

void serve_batch(const Reception& reception, int socket) {
  reception.inbox.fill(socket, reception.nic, reception.host);
  // On hardware an ACK arrives before any reply can, and programs with one CQ count on that.
  os::Duration patience = kPatience;
  serve(reception, reception.inbox.responses(), patience);
  serve(reception, reception.inbox.requests(), patience);
}

void receive_late(const Reception& reception, const GlobalHeader& route,
                  std::span<const std::byte> bytes) {
  const std::optional<ParsedPacket> parsed = ParsedPacket::parse(bytes);
  if (!parsed || reception.nic.memory.subnet.port_of(reception.host).state != PortState::kActive)
    return;
  const Arrival packet{*parsed, &route};
  Outbox outbox(reception.nic, reception.host);
  os::Duration patience = kPatience;
  Run(reception, outbox, {&packet, 1}, os::Clock::now()).serve(patience);
}

bool answer_more(nic::Pipeline& pipeline, const nic::QpView& qp) {
  ResponderState& state = Connection::of(qp).responder;
  if (!state.behind) return true;
  const std::unique_lock lock(state.lock, std::try_to_lock);
  Outbox outbox(pipeline.nic, qp.context.host);
  return lock && Responder(pipeline, qp, outbox).catch_up();
}

void send_mad(nic::Nic& nic, fabric::HostId host, const MadPacket& packet) {
  const Packet header = mad_carrier(kGeneralQp, kDefaultPKey);
  Outbox(nic, host).add(packet.peer.header, header, Mad::kBytes, [&](const nic::Piece& payload) {
    std::memcpy(payload.mapped, &packet.mad, Mad::kBytes);
    return true;
  });
}

}  // namespace verbatim::link::wire
