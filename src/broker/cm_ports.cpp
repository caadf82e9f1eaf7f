#include "broker/cm_ports.h"

namespace verbatim::broker {

using fabric::HostId;

uint16_t CmPorts::bind(const Member& member, const fabric::BindPort& request) {
  require(!handles_.contains({member.process, request.handle}), "the id is bound already");
  cm::Binding binding = request.binding;
  if (binding.address.port == 0) {
    // A listener may be found from any host by its port alone, so that is made unique among them.
    binding.address.port =
        free_port(binding.space, request.outgoing ? std::optional(member.host) : std::nullopt);
  }
  check_free(member.host, binding, nullptr);
  handles_[{member.process, request.handle}] =
      holders_.insert({{binding.service(), member.host}, {member, binding, false}});
  return binding.address.port;
}

void CmPorts::listen(const Member& member, const fabric::ListenOnPort& request) {
  const auto found = handles_.find({member.process, request.handle});
  require(found != handles_.end(), "the id is not bound");
  Holder& holder = found->second->second;
  cm::Binding binding = holder.binding;
  binding.reusable = false;
  binding.family_only = request.family_only;
  check_free(member.host, binding, &holder);
  holder = {member, binding, true};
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
      if (holder.listening && holder.binding.accepts(target)) return holder.member;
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
  fail(EADDRNOTAVAIL, "all 28232 ephemeral ports are in use");
}

void CmPorts::check_free(HostId host, const cm::Binding& binding, const Holder* except) const {
  for (auto [held, end] = holders_.equal_range({binding.service(), host}); held != end; ++held) {
    const int error = &held->second == except ? 0 : binding.conflict_with(held->second.binding);
    require(error == 0, "another id on this host has the port", error);
  }
}

}  // namespace verbatim::broker
