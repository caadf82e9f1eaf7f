#include "broker/management/cm_sorter.h"

#include "cm/names.h"

namespace verbatim::broker {
namespace {

/// Programs announce a port just before they listen on it. Hardware is too slow to catch them out.
constexpr std::chrono::milliseconds kListenerGrace{200};
constexpr size_t kMaxEarlyRequests = 1024;

}  // namespace

CmSorter::CmSorter(EventLoop& loop, MadExchange& exchange, nic::HostMemory& memory)
    : exchange_(exchange),
      memory_(memory),
      subnet_(memory.subnet),
      processes_(memory.processes),
      grace_timer_(loop, [this] { refuse_overdue(); }) {
  exchange.add(*this);
}

void CmSorter::listen(const Member& member, const fabric::ListenOnPort& request) {
  ports_.listen(member, request);
  std::erase_if(early_, [&](const Early& early) { return find_listener(early.arrival); });
}

bool CmSorter::sort(const subnet::Arrival& arrival, fabric::ProcessId sender) {
  const MadPacket& packet = arrival.packet;
  if (!cm::is_cm(packet.mad)) return false;
  if (arrival.host == subnet::kOtherMachine) {
    ledger_.note_sent(sender, cm::PeerPort::of(packet.peer), packet.mad);
    return false;
  }
  const Lid own_lid{static_cast<uint16_t>(raw(subnet_[arrival.host].lid) | packet.peer.path_bits)};
  ledger_.note_sent(sender, cm::PeerPort::of(own_lid, packet.peer.header.source), packet.mad);

  const auto from = cm::PeerEnd::sender_of(packet);
  if (const cm::CommunicationId to = cm::ids_of(packet.mad).remote; to != cm::CommunicationId{}) {
    if (!deliver(cm::process_of(processes_, to), arrival)) answer_stray(arrival);
    return true;
  }
  // What is left is a request, its repetition, or a REJ that takes it back.
  if (deliver(ledger_.partner_of(from), arrival)) return true;
  forget_early(from);
  if (cm::is_opening(packet.mad) && !find_listener(arrival)) hold(arrival);
  return true;
}

void CmSorter::line_closed(const Member& member) {
  ports_.release_all(member.process);
  memberships_.release_all(member);
  for (const MadPacket& packet : ledger_.last_words(member.process)) {
    exchange_.send(member.host, packet);
  }
}

bool CmSorter::deliver(fabric::ProcessId process, const subnet::Arrival& arrival) {
  if (!exchange_.deliver(process, arrival)) return false;
  ledger_.note_received(process, arrival.packet, os::Clock::now());
  return true;
}

bool CmSorter::find_listener(const subnet::Arrival& request) {
  const MadAddress& peer = request.packet.peer;
  const auto target = cm::Target::of(request.packet.mad);
  const fabric::HostId asker = subnet_.host_at(
      peer.lid, peer.global ? std::optional(peer.header.destination) : std::nullopt);
  // Another machine must not reach a listener on loopback by naming that in its request.
  if (asker == fabric::kNoHost && subnet_[request.host].wire.listens &&
      target.destination.family != cm::Family::kNone &&
      target.destination.ip != peer.header.source) {
    return false;
  }
  const std::optional<Member> listener = ports_.listener_for(target, request.host, asker);
  if (!listener) return false;
  if (listener->host == request.host) {
    return saboteur_.intercept(request, listener->process) || deliver(listener->process, request);
  }
  if (asker == fabric::kNoHost || target.destination.family == cm::Family::kNone ||
      cm::names_one_host(subnet_, target.destination.ip)) {
    return false;
  }
  exchange_.send(request.host,
                 cm::redirection_of(request.packet, subnet_[listener->host].gids().front()));
  return true;
}

void CmSorter::hold(const subnet::Arrival& request) {
  if (early_.size() == kMaxEarlyRequests) return answer_stray(request);
  early_.push_back({request, os::Clock::now() + kListenerGrace});
  grace_timer_.set(early_.front().deadline);
}

void CmSorter::forget_early(const cm::PeerEnd& sender) {
  std::erase_if(early_, [&](const Early& early) {
    return cm::PeerEnd::sender_of(early.arrival.packet) == sender;
  });
}

void CmSorter::refuse_overdue() {
  for (; !early_.empty() && early_.front().deadline <= os::Clock::now(); early_.pop_front()) {
    answer_stray(early_.front().arrival);
  }
  if (!early_.empty()) grace_timer_.set(early_.front().deadline);
}

void CmSorter::answer_stray(const subnet::Arrival& arrival) {
  if (const auto answer = cm::answer_to_stray(arrival.packet))
    exchange_.send(arrival.host, *answer);
}

}  // namespace verbatim::broker
