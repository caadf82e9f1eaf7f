#include "broker/management/mad_registry.h"

#include "ib/smp.h"
#include "mad/protocol/rmpp.h"

namespace verbatim::broker {

const MadRegistry::Client* MadRegistry::server_of(const Host& host, const MadClaim& claim) {
  const auto bound = [&](uint32_t number) {
    return host.servers.lower_bound(
        {claim.mad_class, claim.class_version, claim.oui, ClientNumber{number}});
  };
  for (auto server = bound(0), end = bound(UINT32_MAX); server != end; ++server) {
    const Client& client = host.clients.at(std::get<ClientNumber>(*server));
    if (client.claim.overlaps(claim)) return &client;
  }
  return nullptr;
}

/// Whoever has seen a process die may ask for what it held before we have read of its death.
bool MadRegistry::reclaim_if_dead(const Member& holder) {
  if (processes_[holder.process].liveness.alive()) return false;
  exchange_.close_line(holder.process);
  line_closed(holder);
  return true;
}

ClientNumber MadRegistry::add(const Member& member, const MadClaim& claim) {
  Host& host = hosts_[member.host];
  while (const Client* rival = server_of(host, claim)) {
    require(reclaim_if_dead({rival->process, member.host}), "another client has this method");
  }
  require(host.clients.size() < kLow24Bits, "the host has no free client number", ENOMEM);
  // Numbers go round, so that a late response does not reach the next client.
  ClientNumber number{};
  do {
    number = ClientNumber{host.last_number = host.last_number % kLow24Bits + 1};
  } while (host.clients.contains(number));
  host.clients[number] = {member.process, claim};
  numbers_[member.process].insert(number);
  if (!claim.is_empty()) {
    host.servers.emplace(claim.mad_class, claim.class_version, claim.oui, number);
  }
  return number;
}

void MadRegistry::remove(const Member& member, ClientNumber number) {
  exchange_.catch_up(member.process);
  const auto own = numbers_.find(member.process);
  if (own != numbers_.end() && own->second.erase(number) != 0) forget(member, number);
}

void MadRegistry::forget(const Member& member, ClientNumber number) {
  Host& host = hosts_[member.host];
  const MadClaim claim = host.clients.extract(number).mapped().claim;
  host.servers.erase({claim.mad_class, claim.class_version, claim.oui, number});
}

void MadRegistry::take_manager_role(const Member& member) {
  fabric::ProcessId& manager = hosts_[member.host].manager;
  require(manager == fabric::ProcessId{} || reclaim_if_dead({manager, member.host}),
          "another subnet manager has the port", EAGAIN);
  manager = member.process;
  manager_changed_(member.host, true);
}

void MadRegistry::release_manager_role(const Member& member) {
  fabric::ProcessId& manager = hosts_[member.host].manager;
  if (manager != member.process) return;
  manager = {};
  manager_changed_(member.host, false);
}

void MadRegistry::line_closed(const Member& member) {
  if (const auto own = numbers_.extract(member.process)) {
    for (const ClientNumber number : own.mapped()) forget(member, number);
  }
  release_manager_role(member);
}

bool MadRegistry::sort(const subnet::Arrival& arrival, fabric::ProcessId /*sender*/) {
  const Mad& mad = arrival.packet.mad;
  if (mad.header.base_version != kMadBaseVersion) return true;
  const Host& host = hosts_[arrival.host];
  if (mad.header.is_response()) {
    const auto client = host.clients.find(client_of(mad.header.transaction));
    if (client != host.clients.end()) exchange_.deliver(client->second.process, arrival);
  } else if (const Client* server = server_of(host, MadClaim::of(mad))) {
    exchange_.deliver(server->process, arrival);
  } else if (mad.header.method == MadMethod::kGet || mad.header.method == MadMethod::kSet) {
    answer_unsupported(arrival);
  }
  return true;
}

void MadRegistry::answer_unsupported(const subnet::Arrival& request) {
  MadPacket answer = request.packet;
  MadHeader& header = answer.mad.header;
  if (mad::is_rmpp(answer.mad)) {
    // An ACK only looks like a request, and the answer to a segment must not look like a segment.
    if (mad::rmpp_header(answer.mad).type != mad::RmppType::kData) return;
    answer.mad.write(std::array<std::byte, sizeof(mad::RmppHeader)>{});
  }
  header.method = MadMethod::kGetResponse;
  header.status = raw(AgentStatus::kBadAttribute) |
                  (header.mad_class == MadClass::kDirectedSubnet ? Smp::kReturning : 0);
  exchange_.send(request.host, answer);
}

}  // namespace verbatim::broker
