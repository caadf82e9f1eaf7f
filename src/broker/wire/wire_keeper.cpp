#include "broker/wire/wire_keeper.h"

#include "fabric/location.h"
#include "link/wire/outbox.h"

namespace verbatim::broker {
namespace {

using fabric::HostId;

/// A child that is just calling exec has no environment to be found by, and the peers of a
/// process that has just died have yet to be told.
constexpr std::chrono::milliseconds kClosingDelay{20};

}  // namespace

WireKeeper::OpenPort::OpenPort(WireKeeper& keeper, HostId id, os::Fd socket)
    : sockets(keeper.nic_.memory.subnet[id].wire.at, std::move(socket)),
      take_mad([&keeper, id](const MadPacket& packet) {
        keeper.mads_.admit({id, packet});
      }),
      reception{keeper.nic_, keeper.reader_, inbox, id, take_mad},
      own_attendant(keeper.loop_, reception, sockets[0], own_station) {
  fabric::WirePort& wire = keeper.nic_.memory.subnet[id].wire;
  wire.buffer_bytes = sockets.buffer_bytes();
  wire.slowness = link::wire::measure_slowness(sockets[0]);
}

WireKeeper::Demand::Demand(WireKeeper& keeper, HostId id, const std::string& root)
    : closing(keeper.loop_, [&keeper, id] { keeper.close_if_unused(id); }),
      users(
          keeper.loop_,
          [mark = fabric::kHostVariable + ("=" + root)](std::string_view variable) {
            return variable == mark;
          },
          [this] { closing.set_after(kClosingDelay); }) {}

void WireKeeper::add_user(HostId host, const std::string& root, const os::Fd& pidfd) {
  if (!nic_.memory.subnet[host].wire.listens) return;
  demands_.try_emplace(host, *this, host, root).first->second.users.add(pidfd.duplicate());
}

void WireKeeper::serve(const fabric::Listen& request, Member& /*member*/, Exchange& exchange) {
  require(demands_.contains(request.host), "the host does not listen");
  if (ports_.contains(request.host))
    return port_of(request.host).sockets.check_network(exchange.received);
  ports_.try_emplace(request.host, *this, request.host, std::move(exchange.received));
  nic_.memory.subnet[request.host].wire.closed = false;
}

void WireKeeper::close_if_unused(HostId host) {
  if ((ports_.contains(host) && !port_of(host).tenants.empty()) || demands_.at(host).users.any())
    return;
  nic_.memory.subnet[host].wire.closed = true;
  ports_.erase(host);
}

WireKeeper::OpenPort& WireKeeper::port_of(HostId host) {
  const auto found = ports_.find(host);
  require(found != ports_.end(), "the host's last run with --listen has ended", ENETDOWN);
  return found->second;
}

int WireKeeper::socket_of(HostId host) const {
  const auto found = ports_.find(host);
  return found != ports_.end() ? found->second.sockets[0] : -1;
}

void WireKeeper::follow_interface(HostId host) {
  const auto mtu = ports_.contains(host) ? port_of(host).sockets.mtu() : std::nullopt;
  if (mtu) nic_.memory.subnet.port_of(host).info.neighbour_mtu = *mtu;
}

void WireKeeper::serve(const fabric::OpenStation& /*request*/, Member& member, Exchange& exchange) {
  OpenPort& port = port_of(member.host);
  if (!port.tenants.contains(member.process)) {
    if (port.vacant.empty()) {
      require(static_cast<bool>(exchange.received), "the broker has no free descriptor", EMFILE);
      port.vacant.push_back(port.sockets.add(std::move(exchange.received)));
    }
    for (auto& [process, other] : port.tenants) close_shortcut(port, other);
    Tenant& tenant = port.tenants[member.process];
    tenant.socket = port.vacant.back();
    tenant.station = &nic_.memory.processes[member.process].station;
    port.vacant.pop_back();
    attend(port, tenant);
    steer(port);
  }
  exchange.to_pass = port.sockets[port.tenants.at(member.process).socket];
}

void WireKeeper::serve(const fabric::OpenShortcut& request, Member& member, Exchange& exchange) {
  OpenPort& port = port_of(member.host);
  require(port.tenants.size() == 1 && port.tenants.contains(member.process),
          "the address is shared", EBUSY);
  Tenant& tenant = port.tenants.at(member.process);
  require(!tenant.shortcut, "there has been a shortcut already", EEXIST);
  tenant.shortcut.emplace(loop_, port.reception, std::move(exchange.received));
  if (!tenant.shortcut->open(request.peer)) return;
  attend(port, tenant);
  tenant.attendant->also_mind(port.sockets[tenant.socket],
                              [this, &port, &tenant] { close_shortcut(port, tenant); });
}

void WireKeeper::attend(OpenPort& port, Tenant& tenant) {
  const int socket =
      tenant.has_shortcut() ? tenant.shortcut->socket() : port.sockets[tenant.socket];
  tenant.attendant.emplace(loop_, port.reception, socket, *tenant.station);
  tenant.station->has_shortcut = tenant.has_shortcut();
  tenant.station->standing_by = os::Time{};
  tenant.station->batches = 0;
  tenant.attendant->send_held_ack();
}

void WireKeeper::close_shortcut(OpenPort& port, Tenant& tenant) {
  if (!tenant.has_shortcut()) return;
  tenant.shortcut->block();
  tenant.attendant->finish();
  tenant.attendant.reset();
  tenant.shortcut->close();
  attend(port, tenant);
}

void WireKeeper::serve(const fabric::SteerPackets& /*request*/, Member& member,
                       Exchange& /*exchange*/) {
  steer(port_of(member.host));
}

void WireKeeper::serve(const fabric::KeepsPolling& /*request*/, Member& member,
                       Exchange& /*exchange*/) {
  OpenPort& port = port_of(member.host);
  const auto tenant = port.tenants.find(member.process);
  if (tenant != port.tenants.end()) tenant->second.attendant->note_polling();
}

void WireKeeper::serve(const fabric::StrayMad& request, Member& member, Exchange& /*exchange*/) {
  mads_.admit({member.host, request.packet});
}

void WireKeeper::release(const fabric::HoldPacket& order, std::span<const std::byte> bytes) {
  if (!ports_.contains(order.host)) return;
  if (order.incoming)
    return link::wire::receive_late(port_of(order.host).reception, order.route, bytes);
  link::wire::Outbox(nic_, order.host).add_late(order.route, bytes);
}

void WireKeeper::steer(OpenPort& port) {
  std::vector<SocketGroup::Steering> table;
  for (uint32_t block = 0; block < nic::kQpContexts / nic::HostMemory::kBlockContexts; ++block) {
    const auto tenant = port.tenants.find(nic_.memory.block_owners[block]);
    if (tenant != port.tenants.end()) table.push_back({block, tenant->second.socket});
  }
  port.sockets.allow_merging(port.tenants.size() == 1);
  port.sockets.steer(table);
}

void WireKeeper::remove(const Member& member) {
  if (!ports_.contains(member.host)) return;
  OpenPort& port = port_of(member.host);
  const auto tenant = port.tenants.find(member.process);
  if (tenant == port.tenants.end()) return;
  // Others' MADs may be waiting in it.
  close_shortcut(port, tenant->second);
  tenant->second.attendant->send_held_ack();
  port.vacant.push_back(tenant->second.socket);
  port.tenants.erase(tenant);
  demands_.at(member.host).closing.set_after(kClosingDelay);
  try {
    steer(port);
  } catch (const Error&) {
    // The old filter differs only for QPs that have gone.
  }
}

bool WireKeeper::sort(const subnet::Arrival& arrival, fabric::ProcessId /*sender*/) {
  if (arrival.host != subnet::kOtherMachine) return false;
  const HostId host = nic_.memory.subnet.host_at({}, arrival.packet.peer.header.source);
  if (!ports_.contains(host)) return true;
  // A disconnection must not overtake the ACK for the last message.
  for (auto& [process, tenant] : port_of(host).tenants) tenant.attendant->send_held_ack();
  link::wire::send_mad(nic_, host, arrival.packet);
  return true;
}

}  // namespace verbatim::broker
