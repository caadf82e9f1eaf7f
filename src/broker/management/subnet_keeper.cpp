#include "broker/management/subnet_keeper.h"

#include <sys/stat.h>

#include "subnet/builder.h"
#include "subnet/names.h"

namespace verbatim::broker {

SubnetKeeper::SubnetKeeper(EventLoop& loop, fabric::Location location, nic::HostMemory& memory,
                           MadExchange& exchange, DescriptorStore& descriptors)
    : location_(std::move(location)),
      folder_(os::open_file(location_.folder, O_PATH | O_DIRECTORY)),
      memory_(memory),
      subnet_(memory.subnet),
      descriptors_(descriptors),
      administrator_(loop, exchange, subnet_),
      traps_(loop, exchange, subnet_) {
  exchange.add(administrator_);
  start_manager();
}

void SubnetKeeper::set_up(const os::Fd& topology, bool external_manager) {
  manager_.reset();
  external_manager_ = external_manager;
  grows_ = !topology;
  if (topology) {
    struct stat file {};
    checked(os::sys(SYS_fstat, topology.get(), &file), "read the topology");
    std::string text(file.st_size, '\0');
    checked(os::sys(SYS_pread64, topology.get(), text.data(), text.size(), 0), "read the topology");
    subnet::build(subnet_, subnet::parse_topology(text));
  }
  if (!external_manager) start_manager();
}

void SubnetKeeper::start_manager() {
  // A named host's LID is its number, so switches get theirs from beyond the last of those.
  manager_.emplace(subnet_, Lid(grows_ ? subnet::kMaxNamedHosts + 1 : 1),
                   [this](QpNumber qp) { return memory_.qp_context(nic::context_of(qp)).host; });
}

fabric::HostId SubnetKeeper::named_host(const std::string& name,
                                        const std::optional<fabric::Listening>& at) {
  if (const auto known = folders_.find(name); known != folders_.end()) return known->second;
  if (!fabric::is_plain_name(name)) fail(EINVAL, std::string("--host: ") + fabric::kPlainNameRule);
  if (at) check_address(fabric::kNoHost, name, at->address);
  const fabric::HostId host = subnet::add_named_host(subnet_, name, at);
  if (manager_) {
    manager_->admit(host);
  } else {
    // A new switch cannot speak for itself yet, but the one that it is cabled to can.
    const fabric::Node& leaf = subnet_.node_of(subnet_.port_of(host).peer);
    link_changed(subnet_[leaf.port(0)].lid() == Lid{} ? leaf.port(leaf.port_count)
                                                      : subnet_[host].port);
  }
  return folders_[name] = host;
}

/// A host keeps its address for as long as the fabric lasts, and shares it with no other.
void SubnetKeeper::check_address(fabric::HostId host, const std::string& name,
                                 const Gid& address) const {
  const fabric::HostId owner = subnet_.host_with(address);
  if (owner == host && (host == fabric::kNoHost || subnet_[host].wire.listens)) return;
  if (host == fabric::kNoHost) {
    fail(EBUSY, to_string(address) + " is the address of host " +
                    std::string(subnet_.short_name(owner)) + "; choose another --fabric");
  }
  const fabric::WirePort& wire = subnet_[host].wire;
  fail(EBUSY,
       "host " + name + " is running " +
           (wire.listens ? "with --listen " + to_string(wire.at.address) : "without --listen") +
           "; choose another --host");
}

fabric::HostId SubnetKeeper::loaded_host(const std::string& name) {
  require(subnet_.host_count > 0, "the fabric has no cabled adapter to run on", ENODEV);
  return name.empty() ? fabric::HostId{} : subnet::host_named(subnet_, name);
}

void SubnetKeeper::serve(const fabric::Join& request, Member& /*member*/, Exchange& exchange) {
  using fabric::AtomicLevel;
  if (request.link.value_or(subnet_.link) != subnet_.link) {
    fail(EBUSY, std::string("the fabric is running with --link ") +
                    (subnet_.link == LinkLayer::kRoce ? "roce" : "ib") +
                    "; end its programs or choose another --fabric");
  }
  std::string name = request.host.data();
  if (name.empty() && grows_) name = fabric::kDefaultHost;
  const fabric::HostId host = grows_ ? named_host(name, request.listening) : loaded_host(name);
  if (request.listening) check_address(host, name, request.listening->address);
  AtomicLevel& level = subnet_[host].atomics;
  if (!hosts_.contains(host)) {
    const std::string folder = grows_ ? name : "host-" + std::to_string(raw(host));
    level = request.atomics.value_or(request.new_host_atomics);
    const fabric::Location held{"/proc/self/fd/" + std::to_string(folder_.get())};
    hosts_.try_emplace(host, subnet_, host, held.root_of(folder), descriptors_);
    folders_[folder] = host;
  }
  if (request.atomics.value_or(level) != level) {
    fail(EBUSY, "host " + name + " is running with --atomics " +
                    (level == AtomicLevel::kHca ? "hca" : "global") + "; choose another --host");
  }
  exchange.reply.host = host;
  exchange.reply.folder = fabric::to_name(hosts_.at(host).folder());
}

fabric::HostId SubnetKeeper::host_in(const std::string& folder) const {
  const auto found = folders_.find(folder);
  require(found != folders_.end() && hosts_.contains(found->second), "the fabric has no such host",
          ENODEV);
  return found->second;
}

void SubnetKeeper::remove(const Member& member) {
  hosts_.at(member.host).remove(member.process);
  administrator_.memberships().remove(member.process);
}

void SubnetKeeper::serve(const fabric::SetMembership& request, Member& /*member*/,
                         Exchange& /*exchange*/) {
  const fabric::Group& group = request.member ? subnet_.join(request.gid, request.lid, request.qp)
                                              : subnet_.leave(request.gid, request.lid, request.qp);
  if (manager_) manager_->route_multicast(subnet_.row_of(group));
}

void SubnetKeeper::serve(const fabric::JoinGroup& request, Member& member, Exchange& exchange) {
  const auto group = administrator_.memberships().join(
      {member.host, member.process}, subnet::Memberships::defaults_for(request.group, request.qkey),
      request.state);
  if (!group) fail(ENOMEM, "the fabric has no free multicast group");
  exchange.reply.group = *group;
  if (subnet_.link != LinkLayer::kRoce) return;
  exchange.reply.group.lid = Lid{};
  exchange.reply.group.hop_limit = 1;
}

void SubnetKeeper::serve(const fabric::LeaveGroup& request, Member& member,
                         Exchange& /*exchange*/) {
  const auto group = administrator_.memberships().leave({member.host, member.process},
                                                        request.group, request.state);
  require(group.has_value(), "the process has not joined that multicast group");
}

void SubnetKeeper::serve(const fabric::PortChanged& request, Member& /*member*/,
                         Exchange& /*exchange*/) {
  if (manager_ && manager_->has_lost_track()) {
    manager_->sweep();
    refresh_all();
  } else {
    refresh(request.host);
  }
  const auto host = hosts_.find(request.host);
  if (request.reregister && host != hosts_.end()) host->second.raise(IBV_EVENT_CLIENT_REREGISTER);
}

void SubnetKeeper::serve(const fabric::LinkChanged& request, Member& /*member*/,
                         Exchange& /*exchange*/) {
  link_changed(request.port);
}

void SubnetKeeper::serve(const fabric::SetLink& request, Member& /*member*/,
                         Exchange& /*exchange*/) {
  set_link(subnet::cabled_port(subnet_, request.node.data(), request.port), request.up,
           fabric::kNoHost);
}

void SubnetKeeper::set_link(fabric::PortId id, bool up, fabric::HostId puller) {
  fabric::Port& port = subnet_[id];
  std::set<fabric::HostId>& pullers = pullers_[std::min(id, port.peer)];
  if (up) {
    pullers.erase(puller);
  } else {
    pullers.insert(puller);
  }
  const bool cut = !pullers.empty();
  if (port.cut == cut) return;
  port.cut = subnet_[port.peer].cut = cut;
  subnet_.retrain(id);
  link_changed(id);
}

fabric::HostId SubnetKeeper::find_host(const std::string& name) {
  if (!grows_) return loaded_host(name);
  if (!fabric::is_plain_name(name)) fail(EINVAL, fabric::kPlainNameRule);
  const auto known = folders_.find(name);
  return known != folders_.end() ? known->second : fabric::kNoHost;
}

void SubnetKeeper::link_changed(fabric::PortId port) {
  const std::array ends{port, subnet_[port].peer};
  if (ends[1] == fabric::PortId{}) return;
  for (const fabric::PortId end : ends) {
    refresh(subnet_[end].host);
    if (!manager_ && subnet_.node_of(end).is_switch()) {
      traps_.raise(subnet_.end_port(end), TrapNumber::kLinkChanged);
    }
  }
  if (!manager_) return;
  manager_->sweep();
  for (const fabric::PortId end : ends) refresh(subnet_[end].host);
}

void SubnetKeeper::note_manager(fabric::HostId host, bool present) {
  if (present) {
    other_managers_.insert(host);
    manager_.reset();
  } else {
    other_managers_.erase(host);
  }
  fabric::Port& port = subnet_.port_of(host);
  port.show_manager(present);
  if (other_managers_.empty() && !external_manager_) {
    start_manager();
    return refresh_all();
  }
  refresh(host);
  if (!port.owns(port.info.manager_lid)) {
    traps_.raise(subnet_[host].port, TrapNumber::kCapabilitiesChanged);
  }
}

void SubnetKeeper::refresh(fabric::HostId host) {
  if (const auto found = hosts_.find(host); found != hosts_.end()) found->second.refresh();
}

void SubnetKeeper::refresh_all() {
  for (auto& [id, host] : hosts_) host.refresh();
}

}  // namespace verbatim::broker
