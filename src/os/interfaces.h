#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace verbatim::os {

struct InterfaceAddress {
  /// An IPv4 address is in its mapped form.
  std::array<uint8_t, 16> ip;
  /// The interface's name, or a label of the address's own, such as "eth0:1".
  std::string label;
  bool on_loopback;
};

/// The IP addresses of this machine. If they cannot be listed, errno says why.
std::optional<std::vector<InterfaceAddress>> interface_addresses();

}  // namespace verbatim::os
