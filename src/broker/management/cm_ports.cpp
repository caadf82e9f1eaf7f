#include "broker/management/cm_ports.h"

namespace verbatim::broker {

using fabric::HostId;

uint16_t CmPorts::bind(const Member& member, const fabric::BindPort& request) {
  cm::Binding binding = request.binding;
  // A listener may be found from any host by its port alone, so that is made unique among them.
  if (binding.address.port == 0) binding.address.port = free_port(binding.space, std::nullopt);
  require(binding.address.port != 0, "the fabric has no free ephemeral port", EADDRNOTAVAIL);
  check_free(member.host, binding, nullptr);
  add(request.handle, {member, binding, Use::kBound});
  return binding.address.port;
}

fabric::LeasePorts::Ports CmPorts::lease(const Member& member, const fabric::LeasePorts& request) {
  fabric::LeasePorts::Ports ports{};
  uint32_t handle = request.first_handle;
  for (uint16_t& port : ports) {
    port = free_port(request.space, member.host);
    if (port == 0) break;
    add(handle++, {member, {request.space, {.port = port}}, Use::kSource});
  }
  require(ports.front() != 0, "the host has no free ephemeral port", EADDRNOTAVAIL);
  return ports;
}

void CmPorts::add(uint32_t handle, const Holder& holder) {
  const std::pair key(holder.member.process, handle);
  require(!handles_.contains(key), "the handle has a port already");
  handles_[key] = holders_.insert({{holder.binding.service(), holder.member.host}, holder});
}

void CmPorts::listen(const Member& member, const fabric::ListenOnPort& request) {
  const auto found = handles_.find({member.process, request.handle});
  require(found != handles_.end(), "the id is not bound");
  Holder& holder = found->second->second;
  cm::Binding binding = holder.binding;
  binding.reusable = false;
  binding.family_only = request.family_only;
  check_free(member.host, binding, &holder);
  holder = {member, binding, Use::kListening};
}

void CmPorts::release(fabric::ProcessId process, uint32_t handle) {
  if (const auto held = handles_.extract({process, handle})) holders_.erase(held.mapped());
}

void CmPorts::release_all(fabric::ProcessId process) {
  auto held = handles_.lower_bound({process, 0});
  for (; held != handles_.end() && held->first.first == process; held = handles_.erase(held)) {
    holders_.erase(held->second);
  }
}

std::optional<Member> CmPorts::listener_for(const cm::Target& target, HostId first,
                                            HostId second) const {
  const auto among = [&](HostId lowest, HostId highest) -> std::optional<Member> {
    const auto end = holders_.upper_bound({target.service, highest});
    for (auto held = holders_.lower_bound({target.service, lowest}); held != end; ++held) {
      const Holder& holder = held->second;
      if (holder.use == Use::kListening && holder.binding.accepts(target) &&
          is_alive_(holder.member.process)) {
        return holder.member;
      }
    }
    return std::nullopt;
  };
  if (const auto found = among(first, first)) return found;
  if (const auto found = among(second, second)) return found;
  return among(HostId{}, fabric::kNoHost);
}

uint16_t CmPorts::free_port(cm::PortSpace space, std::optional<HostId> host) {
  for (uint16_t tried = 0; tried < kEphemeralPorts; ++tried) {
    const uint16_t port = kFirstEphemeral + next_ephemeral_;
    next_ephemeral_ = (next_ephemeral_ + 1) % kEphemeralPorts;
    const cm::ServiceId service = cm::service_id(space, port);
    const auto next = holders_.lower_bound({service, host.value_or(HostId{})});
    if (next == holders_.end() ||
        next->first > std::pair(service, host.value_or(fabric::kNoHost))) {
      return port;
    }
  }
  return 0;
}

void CmPorts::check_free(HostId host, const cm::Binding& binding, const Holder* except) const {
  for (auto [held, end] = holders_.equal_range({binding.service(), host}); held != end; ++held) {
    const Holder& holder = held->second;
    if (&holder == except || holder.use == Use::kSource) continue;
    const int error = binding.conflict_with(holder.binding);
    require(error == 0 || !is_alive_(holder.member.process), "another id on this host has the port",
            error);
  }
}

}  // namespace verbatim::broker
