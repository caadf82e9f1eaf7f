#pragma once

#include "broker/inhabited_host.h"
#include "broker/management/administrator.h"
#include "broker/management/traps.h"
#include "fabric/location.h"
#include "nic/contexts/host_memory.h"
#include "subnet/manager.h"

namespace verbatim::broker {

/// The broker's part in a subnet: building it, managing it unless another program does, and making
/// its changes known.
class SubnetKeeper {
 public:
  SubnetKeeper(EventLoop& loop, fabric::Location location, nic::HostMemory& memory,
               MadExchange& exchange, DescriptorStore& descriptors);

  /// Only while the subnet is empty. With no topology it grows as hosts are named.
  void set_up(const os::Fd& topology, bool external_manager);

  /// Each of these throws its refusal.
  void serve(const fabric::Join& request, Member& member, Exchange& exchange);
  void serve(const fabric::SetMembership& request, Member& member, Exchange& exchange);
  void serve(const fabric::JoinGroup& request, Member& member, Exchange& exchange);
  void serve(const fabric::LeaveGroup& request, Member& member, Exchange& exchange);
  void serve(const fabric::PortChanged& request, Member& member, Exchange& exchange);
  void serve(const fabric::LinkChanged& request, Member& member, Exchange& exchange);
  void serve(const fabric::SetLink& request, Member& member, Exchange& exchange);

  /// Pulls a cable for a host's outage, or for the user with kNoHost, or lets go of it. It stays
  /// out while any of them holds it.
  void set_link(fabric::PortId id, bool up, fabric::HostId puller);
  /// kNoHost if such a host may yet appear. Throws if it cannot.
  fabric::HostId find_host(const std::string& name);
  /// The host whose files are in this folder.
  fabric::HostId host_in(const std::string& folder) const;
  /// That folder, as the host's programs know it.
  std::string root_of(fabric::HostId id) const { return location_.root_of(hosts_.at(id).folder()); }
  std::map<fabric::HostId, InhabitedHost>& hosts() { return hosts_; }
  void add(const Member& member) { hosts_.at(member.host).add(member.process); }
  void remove(const Member& member);

  /// The built-in manager stands by for as long as any program holds issm.
  void note_manager(fabric::HostId host, bool present);

 private:
  fabric::HostId named_host(const std::string& name, const std::optional<fabric::Listening>& at);
  void check_address(fabric::HostId host, const std::string& name, const Gid& address) const;
  fabric::HostId loaded_host(const std::string& name);
  void start_manager();
  void link_changed(fabric::PortId port);
  void refresh(fabric::HostId host);
  void refresh_all();

  fabric::Location location_;
  /// Hosts' files are reached through this: once it is removed, its name may be another fabric's.
  os::Fd folder_;
  nic::HostMemory& memory_;
  fabric::Subnet& subnet_;
  DescriptorStore& descriptors_;
  bool grows_ = true;
  bool external_manager_ = false;
  std::set<fabric::HostId> other_managers_;
  /// By the lower of a cable's two ports.
  std::map<fabric::PortId, std::set<fabric::HostId>> pullers_;
  std::optional<subnet::Manager> manager_;
  Administrator administrator_;
  Traps traps_;
  std::map<std::string, fabric::HostId> folders_;
  std::map<fabric::HostId, InhabitedHost> hosts_;
};

}  // namespace verbatim::broker
