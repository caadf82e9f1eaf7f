#pragma once

#include "cm/addresses.h"
#include "cm/administration.h"
#include "cm/memberships.h"

namespace verbatim::cm {

/// A process's connection manager: its ids, and their ties to the port and the broker.
/// Everything but instance() and port() needs a turn.
class Manager : mad::Port::Client, ConnectionTable::Outside {
 public:
  /// It lasts as long as the process, because connections outlast their ids and channels.
  static Manager& instance();

  mad::Port& port() const { return *port_; }
  const fabric::Subnet& subnet() const { return port_->driver().memory().subnet; }
  fabric::HostId host() const { return port_->driver().host_id(); }
  const Adapter& adapter() const { return adapter_; }
  Addresses& addresses() { return addresses_; }
  Administration& administration() { return administration_; }
  ConnectionTable& connections() { return connections_; }
  Memberships& memberships() { return memberships_; }

  /// The first of `count` in a row.
  Handle new_handle(uint32_t count = 1);
  Identifier& create(Channel& channel, PortSpace space, ibv_qp_type type);
  void destroy(Handle handle);
  Identifier* find(Handle handle);
  /// Throws unless the channel has that id.
  Identifier& get(const Channel& channel, Handle handle);

  /// The host's ports, which the broker keeps.
  PortHold bind_port(const Binding& binding);
  PortHold lease_port(PortSpace space);
  void listen(Identifier& id, const PortHold& port);
  void release_port(const Identifier& id, const PortHold& port);

 private:
  explicit Manager(std::shared_ptr<mad::Port> port);

  fabric::Connection& broker() const { return port_->driver().broker(); }
  Identifier* listener_for(const Target& target) const;

  /// The broker must see every message, to know what a process owes if it dies.
  bool expects(const MadPacket& /*packet*/) const override { return false; }
  bool receive(const MadPacket& packet) override;
  os::Time deadline() const override { return connections_.deadline(); }
  void expire(os::Time /*now*/) override { connections_.expire(); }

  void send(const MadPacket& packet) override { port_->send(packet); }
  os::Time now() const override { return os::Clock::now(); }
  ConnectionTable::Welcome welcome(const Mad& request, ibv_qp_type type) override;
  void arrived(const Mad& request, Connection& connection, Event event) override;

  std::shared_ptr<mad::Port> port_;
  Adapter adapter_;
  Addresses addresses_;
  Administration administration_;
  ConnectionTable connections_;
  Memberships memberships_;
  uint32_t last_handle_ = 0;
  std::unordered_map<Handle, Identifier> ids_;
  std::multimap<ServiceId, Identifier*> listeners_;
  /// Asking the broker for each source port would be a third of a connection's cost.
  std::map<PortSpace, std::vector<PortHold>> spare_ports_;
};

}  // namespace verbatim::cm
