#include "subnet/names.h"

#include <string>
#include <vector>

#include "subnet/scanner.h"

namespace verbatim::subnet {
namespace {

/// As ibstat prints it, or as ibnetdiscover names its node.
std::optional<Guid> guid_in(std::string_view name) {
  Scanner text(name);
  if (!name.starts_with("0x") && !text.take("H-") && !text.take("S-") && !text.take("R-"))
    return {};
  const std::optional<uint64_t> value = text.number(16);
  return value && text.rest().empty() ? std::optional(Guid{*value}) : std::nullopt;
}

/// The cabled ports that the name stands for, which are all of one node.
std::vector<fabric::PortId> ports_named(const fabric::Subnet& subnet, std::string_view name) {
  const std::optional<Guid> guid = guid_in(name);
  // From the best kind of match to the worst.
  std::array<std::vector<fabric::PortId>, 4> matches;
  for (const fabric::Node& node : subnet.nodes()) {
    const bool described = node.name() == name;
    const bool begun = Scanner(node.name()).word() == name;
    for (int number = 1; (guid || described || begun) && number <= node.port_count; ++number) {
      const fabric::Port& port = subnet[node.port(number)];
      const std::array fits{port.guid == guid, node.guid == guid, described, begun};
      for (size_t kind = 0; kind < fits.size() && port.peer != fabric::PortId{}; ++kind) {
        if (fits[kind]) matches[kind].push_back(node.port(number));
      }
    }
  }
  const std::string shown = '"' + std::string(name) + '"';
  for (const std::vector<fabric::PortId>& ports : matches) {
    if (ports.empty()) continue;
    if (subnet[ports.front()].node == subnet[ports.back()].node) return ports;
    fail(EINVAL, shown + " fits several nodes; give a whole description or a GUID");
  }
  fail(ENODEV, "the fabric has no cabled node with the description or GUID " + shown);
}

}  // namespace

fabric::HostId host_named(const fabric::Subnet& subnet, std::string_view name) {
  const fabric::HostId host = subnet[ports_named(subnet, name).front()].host;
  if (host == fabric::kNoHost) fail(EINVAL, '"' + std::string(name) + "\" is not an adapter");
  return host;
}

fabric::PortId cabled_port(const fabric::Subnet& subnet, std::string_view name, uint32_t number) {
  const std::vector<fabric::PortId> ports = ports_named(subnet, name);
  const std::string shown = '"' + std::string(name) + '"';
  if (number == 0 && ports.size() > 1) fail(EINVAL, shown + " has several cables; give a port");
  for (const fabric::PortId port : ports) {
    if (number == 0 || subnet[port].number == number) return port;
  }
  fail(EINVAL, shown + " has no cable at port " + std::to_string(number));
}

}  // namespace verbatim::subnet
