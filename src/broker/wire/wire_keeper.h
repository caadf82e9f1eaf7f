#pragma once

#include <map>

#include "broker/management/mad_exchange.h"
#include "broker/users.h"
#include "broker/wire/attendant.h"
#include "broker/wire/held_packets.h"
#include "broker/wire/shortcut.h"
#include "broker/wire/socket_group.h"

namespace verbatim::broker {

/// The broker's part in the network beyond the fabric: it holds each listening adapter's sockets,
/// reads those that nobody polls, and carries MADs both ways.
class WireKeeper : public MadExchange::Sorter {
 public:
  WireKeeper(EventLoop& loop, nic::Nic& nic, nic::Reader& reader, MadExchange& mads)
      : loop_(loop), nic_(nic), reader_(reader), mads_(mads) {}

  /// A run has begun on the host whose files are in `root`. Its port closes after the last.
  void add_user(fabric::HostId host, const std::string& root, const os::Fd& pidfd);

  /// Each of these throws its refusal.
  void serve(const fabric::Listen& request, Member& member, Exchange& exchange);
  void serve(const fabric::OpenStation& request, Member& member, Exchange& exchange);
  void serve(const fabric::OpenShortcut& request, Member& member, Exchange& exchange);
  void serve(const fabric::SteerPackets& request, Member& member, Exchange& exchange);
  void serve(const fabric::KeepsPolling& request, Member& member, Exchange& exchange);
  void serve(const fabric::StrayMad& request, Member& member, Exchange& exchange);
  void serve(const fabric::HoldPacket& request, Member& /*member*/, Exchange& exchange) {
    hold(request, exchange.bytes);
  }
  void hold(const fabric::HoldPacket& order, std::span<const std::byte> bytes) {
    held_.add(order, bytes);
  }

  /// Call this as a process attaches: the interface's MTU may have changed.
  void follow_interface(fabric::HostId host);
  void remove(const Member& member);
  /// Negative if the host's port is closed.
  int socket_of(fabric::HostId host) const;

  bool sort(const subnet::Arrival& arrival, fabric::ProcessId sender) override;
  void line_closed(const Member& /*member*/) override {}

 private:
  struct Tenant {
    uint32_t socket;
    fabric::Station* station;
    /// It is open until a packet comes the other way, or a second process joins.
    std::optional<Shortcut> shortcut;
    std::optional<Attendant> attendant;

    bool has_shortcut() const { return shortcut && shortcut->is_open(); }
  };
  struct OpenPort {
    OpenPort(WireKeeper& keeper, fabric::HostId id, os::Fd socket);
    OpenPort(const OpenPort&) = delete;

    SocketGroup sockets;
    std::function<void(const MadPacket&)> take_mad;
    link::wire::Inbox inbox;
    link::wire::Reception reception;
    fabric::Station own_station{};
    Attendant own_attendant;
    std::map<fabric::ProcessId, Tenant> tenants;
    std::vector<uint32_t> vacant;
  };
  struct Demand {
    Demand(WireKeeper& keeper, fabric::HostId id, const std::string& root);

    EventLoop::Timer closing;
    Users users;
  };

  OpenPort& port_of(fabric::HostId host);
  void attend(OpenPort& port, Tenant& tenant);
  void close_shortcut(OpenPort& port, Tenant& tenant);
  void steer(OpenPort& port);
  void close_if_unused(fabric::HostId host);
  void release(const fabric::HoldPacket& order, std::span<const std::byte> bytes);

  EventLoop& loop_;
  nic::Nic& nic_;
  nic::Reader& reader_;
  MadExchange& mads_;
  std::map<fabric::HostId, OpenPort> ports_;
  std::map<fabric::HostId, Demand> demands_;
  HeldPackets held_{loop_, nic_.memory.subnet, std::bind_front(&WireKeeper::release, this)};
};

}  // namespace verbatim::broker
