#include "cm/manager.h"

namespace verbatim::cm {
namespace {

/// Communication ids and PSNs should be hard for a stranger to guess.
uint64_t random_seed() {
  uint64_t seed = os::Clock::now().time_since_epoch().count();
  os::sys_retry(SYS_getrandom, &seed, sizeof seed, 0);
  return seed;
}

}  // namespace

Manager& Manager::instance() {
  static Manager* current = nullptr;
  const std::shared_ptr<mad::Port> port = mad::Port::acquire();
  const mad::Port::Turn turn(*port);
  // A forked child has a port of its own.
  if (current == nullptr || current->port_ != port) current = new Manager(port);
  return *current;
}

Manager::Manager(std::shared_ptr<mad::Port> port)
    : port_(std::move(port)),
      adapter_{port_->driver().host(), port_->driver().link(),
               subnet().node_of(subnet()[host()].port).guid},
      addresses_(subnet(), host()),
      administration_(*port_),
      connections_(adapter_, *this, first_id_of(port_->driver().self()), kIdsPerProcess,
                   random_seed()),
      memberships_(*this) {
  port_->add(*this);
}

Handle Manager::new_handle(uint32_t count) {
  require(last_handle_ < INT32_MAX, "the process has used up its ids", ENOMEM);
  return Handle{std::exchange(last_handle_, last_handle_ + count) + 1};
}

Identifier& Manager::create(Channel& channel, PortSpace space, ibv_qp_type type) {
  const Handle handle = new_handle();
  return ids_.try_emplace(handle, *this, channel, handle, space, type).first->second;
}

void Manager::destroy(Handle handle) {
  Identifier* id = find(handle);
  if (id == nullptr) return;
  memberships_.leave_all(*id);
  id->close();
  ids_.erase(handle);
}

Identifier* Manager::find(Handle handle) {
  const auto found = ids_.find(handle);
  return found == ids_.end() ? nullptr : &found->second;
}

Identifier& Manager::get(const Channel& channel, Handle handle) {
  Identifier* id = find(handle);
  if (id == nullptr) fail(ENOENT, "there is no such id");
  require(&id->channel() == &channel, "the id belongs to another channel");
  return *id;
}

PortHold Manager::bind_port(const Binding& binding) {
  const uint32_t handle = raw(new_handle());
  return {handle, broker().ask(fabric::BindPort{handle, binding}).reply.port, false};
}

PortHold Manager::lease_port(PortSpace space) {
  std::vector<PortHold>& spare = spare_ports_[space];
  if (spare.empty()) {
    uint32_t handle = raw(new_handle(fabric::LeasePorts::Ports{}.size()));
    const fabric::Reply reply = broker().ask(fabric::LeasePorts{handle, space}).reply;
    for (const uint16_t port : reply.leased) {
      if (port != 0) spare.push_back({handle++, port, true});
    }
  }
  const PortHold port = spare.back();
  spare.pop_back();
  return port;
}

void Manager::listen(Identifier& id, const PortHold& port) {
  broker().ask(fabric::ListenOnPort{port.handle, id.binding().family_only});
  listeners_.emplace(id.binding().service(), &id);
}

void Manager::release_port(const Identifier& id, const PortHold& port) {
  const auto [first, last] = listeners_.equal_range(id.binding().service());
  const auto listener =
      std::find_if(first, last, [&](const auto& entry) { return entry.second == &id; });
  if (listener != last) listeners_.erase(listener);

  const fabric::ReleasePort request{port.handle};
  if (port.leased) return broker().tell(request);
  try {
    // Waiting leaves the port free for whoever hears of this next.
    broker().ask(request);
  } catch (const Error&) {
    // The broker has gone, and its table with it.
  }
}

Identifier* Manager::listener_for(const Target& target) const {
  for (auto [next, last] = listeners_.equal_range(target.service); next != last; ++next) {
    if (next->second->binding().accepts(target)) return next->second;
  }
  return nullptr;
}

bool Manager::receive(const MadPacket& packet) {
  if (!is_cm(packet.mad)) return false;
  connections_.receive(packet);
  return true;
}

ConnectionTable::Welcome Manager::welcome(const Mad& request, ibv_qp_type type) {
  const Identifier* listener = listener_for(Target::of(request));
  return listener == nullptr ? ConnectionTable::Welcome::kNobody : listener->welcome(type);
}

void Manager::arrived(const Mad& request, Connection& connection, Event event) {
  const auto target = Target::of(request);
  listener_for(target)->take_request(target, connection, std::move(event));
}

}  // namespace verbatim::cm
