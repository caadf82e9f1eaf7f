#pragma once

#include <functional>
#include <map>

#include "broker/member.h"

namespace verbatim::broker {

/// The addresses and ports that connection managers hold, and which of them are listened on.
class CmPorts {
 public:
  using IsAlive = std::function<bool(fabric::ProcessId)>;

  /// Whoever has seen a process die may ask for its ports before release_all() has been called.
  explicit CmPorts(IsAlive is_alive) : is_alive_(std::move(is_alive)) {}

  /// Returns the port, which it chooses if the request has none.
  uint16_t bind(const Member& member, const fabric::BindPort& request);
  fabric::LeasePorts::Ports lease(const Member& member, const fabric::LeasePorts& request);
  void listen(const Member& member, const fabric::ListenOnPort& request);
  void release(fabric::ProcessId process, uint32_t handle);
  void release_all(fabric::ProcessId process);

  /// Who listens for `target`: on the first of the preferred hosts that has a listener, or else on
  /// the lowest-numbered.
  std::optional<Member> listener_for(const cm::Target& target, fabric::HostId first,
                                     fabric::HostId second) const;

 private:
  static constexpr uint16_t kFirstEphemeral = 32768;
  static constexpr uint16_t kEphemeralPorts = 28232;

  /// Nothing is sorted by a source port, so one only keeps its number from being chosen again.
  enum class Use : uint8_t { kSource, kBound, kListening };

  struct Holder {
    Member member;
    cm::Binding binding;
    Use use;
  };
  using Holders = std::multimap<std::pair<cm::ServiceId, fabric::HostId>, Holder>;

  void add(uint32_t handle, const Holder& holder);
  /// One that nobody has on that host, or on any. Zero if there is none.
  uint16_t free_port(cm::PortSpace space, std::optional<fabric::HostId> host);
  void check_free(fabric::HostId host, const cm::Binding& binding, const Holder* except) const;

  IsAlive is_alive_;
  Holders holders_;
  std::map<std::pair<fabric::ProcessId, uint32_t>, Holders::iterator> handles_;
  uint16_t next_ephemeral_ = 0;
};

}  // namespace verbatim::broker
