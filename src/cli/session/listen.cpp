#include "cli/session/listen.h"

#include <arpa/inet.h>
#include <net/if.h>

#include <thread>

#include "cli/command.h"
#include "cm/names.h"
#include "link/wire/socket.h"
#include "os/interfaces.h"

namespace verbatim::cli {
namespace {

std::optional<Gid> parse_address(const std::string& text) {
  in_addr ipv4{};
  Gid ipv6{};
  if (inet_pton(AF_INET, text.c_str(), &ipv4) == 1) return Gid::from_ipv4(be32toh(ipv4.s_addr));
  if (inet_pton(AF_INET6, text.c_str(), &ipv6) == 1) return ipv6;
  return std::nullopt;
}

/// Loopback has its whole network, and any other interface only the addresses that it lists.
bool has_address(const os::InterfaceAddress& entry, const Gid& wanted) {
  constexpr uint32_t kLoopbackBroadcast = 0x7fff'ffff;
  return entry.ip == wanted.bytes ||
         (entry.on_loopback && wanted.is_ipv4() && cm::is_loopback(wanted) &&
          wanted.ipv4() != kLoopbackBroadcast);
}

std::optional<fabric::Interface> interface_with(const Gid& address) {
  const auto entries = os::interface_addresses();
  if (!entries) fail_to(errno, "list the network interfaces");
  for (const os::InterfaceAddress& entry : *entries) {
    if (!has_address(entry, address)) continue;
    fabric::Interface found{if_nametoindex(entry.label.c_str()), {}};
    if_indextoname(found.index, found.name.data());
    return found;
  }
  return std::nullopt;
}

}  // namespace

ListenOption ListenOption::of(const std::string& text) {
  const std::optional<Gid> address = parse_address(text);
  if (!address)
    throw CLI::ValidationError("--listen", "'" + text + "' is not an IPv4 or IPv6 address");
  if (*address == Gid{} || *address == Gid::from_ipv4(INADDR_ANY)) {
    throw CLI::ValidationError("--listen",
                               "the address becomes the GID, so it cannot be a wildcard");
  }
  const std::optional<fabric::Interface> interface = interface_with(*address);
  if (!interface) {
    throw CLI::ValidationError("--listen", "no interface of this machine has the address " + text);
  }
  return {text, {*address, *interface}};
}

std::string ListenOption::host_name() const {
  std::string name = "ip-" + to_string(at.address);
  std::ranges::replace(name, ':', '-');
  return name;
}

void ListenOption::open(fabric::Connection& broker, fabric::HostId host) const {
  using namespace std::chrono_literals;
  // Another fabric's run may have only just ended.
  for (const os::Time deadline = os::Clock::now() + 1s;; std::this_thread::sleep_for(5ms)) {
    try {
      broker.ask(fabric::Listen{host}, link::wire::open_socket(at.address).get());
      return;
    } catch (const Error& error) {
      if (error.code() != EADDRINUSE) fail(error.code(), "--listen " + text + ": " + error.what());
      if (os::Clock::now() < deadline) continue;
      fail(EADDRINUSE, "UDP port 4791 of " + text +
                           " is in use, by another fabric, another user or the kernel's Soft-RoCE");
    }
  }
}

}  // namespace verbatim::cli
