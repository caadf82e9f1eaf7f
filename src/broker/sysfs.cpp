#include "broker/sysfs.h"

#include <array>
#include <cstdio>
#include <string>

#include "fabric/identity.h"
#include "fabric/location.h"
#include "fabric/port.h"
#include "os/fd.h"

namespace verbatim::broker {
namespace {

namespace fs = std::filesystem;

constexpr int kVerbsAbiVersion = 6;
constexpr int kMadAbiVersion = 5;
constexpr int kCmAbiVersion = 4;

/// A directory of read-only attributes, each one line long.
class Directory {
 public:
  explicit Directory(fs::path path) : path_(std::move(path)) { fs::create_directories(path_); }

  Directory operator/(const std::string& name) const { return Directory(path_ / name); }

  void add(const std::string& name, std::string value) const {
    value += '\n';
    const os::Fd file(checked(os::sys(SYS_openat, AT_FDCWD, (path_ / name).c_str(),
                                      O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0444),
                              "create a sysfs file"));
    checked(os::sys(SYS_write, file.get(), value.data(), value.size()), "write a sysfs file");
  }

  void link(const std::string& name, const fs::path& target) const {
    fs::create_symlink(target, path_ / name);
  }

 private:
  fs::path path_;
};

std::string hex(uint32_t value, int digits = 1) {
  std::array<char, 9> text{};
  const int length = std::snprintf(text.data(), text.size(), "%0*x", digits, value);
  return {text.data(), static_cast<size_t>(length)};
}

/// Groups of four digits between colons, as the kernel prints GUIDs and GIDs.
std::string grouped(std::span<const uint8_t> bytes) {
  std::string text;
  for (size_t i = 0; i < bytes.size(); i += 2) {
    text += (i == 0 ? "" : ":") + hex(bytes[i] << 8 | bytes[i + 1], 4);
  }
  return text;
}

std::string grouped(Guid guid) {
  return grouped(std::bit_cast<std::array<uint8_t, 8>>(htobe64(raw(guid))));
}

void write_address_tables(const Directory& port, const fabric::Host& host, bool roce) {
  const Directory gids = port / "gids";
  const Directory types = port / "gid_attrs/types";
  const Directory net_devices = port / "gid_attrs/ndevs";
  for (size_t i = 0; i < host.gids().size(); ++i) {
    const std::string index = std::to_string(i);
    gids.add(index, grouped(host.gids()[i].bytes));
    types.add(index, roce ? "RoCE v2" : "IB/RoCE v1");
    if (roce) net_devices.add(index, fabric::kNetDevice);
  }
  const uint32_t places =
      fabric::gid_table_length(roce ? LinkLayer::kRoce : LinkLayer::kInfiniBand);
  for (size_t i = host.gids().size(); i < places; ++i)
    gids.add(std::to_string(i), grouped(Gid{}.bytes));
  const Directory pkeys = port / "pkeys";
  for (size_t i = 0; i < host.pkeys().size(); ++i) {
    pkeys.add(std::to_string(i), "0x" + hex(raw(host.pkeys()[i]), 4));
  }
}

void write_port(const Directory& port, const fabric::Host& host, LinkLayer link) {
  static_assert(fabric::kLinkWidth == 2 && fabric::kLinkSpeed == 32 && fabric::kPhysicalLinkUp == 5,
                "the rate and the physical state are spelled out below");
  const bool roce = link == LinkLayer::kRoce;
  port.add("state", "4: ACTIVE");
  port.add("phys_state", "5: LinkUp");
  port.add("rate", "100 Gb/sec (4X EDR)");
  port.add("link_layer", roce ? "Ethernet" : "InfiniBand");
  port.add("cap_mask", "0x" + hex(fabric::port_capabilities(link), 8));
  port.add("lid", "0x" + hex(raw(host.lid)));
  port.add("lid_mask_count", "0");
  port.add("sm_lid", "0x" + hex(raw(fabric::manager_lid(link))));
  port.add("sm_sl", "0");
  write_address_tables(port, host, roce);
}

void write_adapter(const Directory& adapter, const fabric::Host& host, std::string_view name) {
  adapter.add("node_type", "1: CA");
  adapter.add("node_desc", std::string(name) + " " + fabric::kDeviceName);
  adapter.add("node_guid", grouped(host.guid));
  adapter.add("sys_image_guid", grouped(host.guid));
  adapter.add("fw_ver", fabric::kFirmwareVersion);
  adapter.add("hw_rev", "0x" + hex(fabric::kHardwareVersion));
  adapter.add("hca_type", "Verbatim");
  adapter.add("board_id", "Verbatim");
}

/// What the kernel shows of the hardware beneath an adapter. There is no bus address to link to.
void write_parent_device(const Directory& device) {
  device.add("numa_node", "-1");
  (device / "net").link(fabric::kNetDevice, fs::path("/sys/class/net") / fabric::kNetDevice);
}

/// Nothing is ever asked of this node, but UCX skips an adapter that has no character device.
void write_verbs_node(const Directory& root) {
  (root / "dev/infiniband").link(fabric::kVerbsNodeName, "/dev/null");
  const Directory nodes = root / "sys/class/infiniband_verbs";
  nodes.add("abi_version", std::to_string(kVerbsAbiVersion));
  const Directory node = nodes / fabric::kVerbsNodeName;
  node.add("ibdev", fabric::kDeviceName);
  node.add("abi_version", "1");
  node.add("dev", "1:3");  // The null device's numbers.
  node.link("device", fs::path("../../infiniband") / fabric::kDeviceName / "device");
}

/// The library answers for these nodes itself. The links only let programs see that they exist.
void write_management_nodes(const Directory& root, LinkLayer link) {
  const Directory devices = root / "dev/infiniband";
  devices.link("rdma_cm", "/dev/null");
  (root / "sys/class/misc/rdma_cm").add("abi_version", std::to_string(kCmAbiVersion));
  const Directory nodes = root / "sys/class/infiniband_mad";
  nodes.add("abi_version", std::to_string(kMadAbiVersion));
  for (const std::string name : {"umad0", "issm0"}) {
    if (name == "issm0" && link == LinkLayer::kRoce) continue;
    devices.link(name, "/dev/null");
    const Directory node = nodes / name;
    node.add("ibdev", fabric::kDeviceName);
    node.add("port", std::to_string(limits::kPort));
  }
}

}  // namespace

void write_sysfs(const fs::path& root, const fabric::Subnet& subnet, fabric::HostId host,
                 std::string_view name) {
  const Directory top(root);
  const Directory adapter = top / "sys/class/infiniband" / fabric::kDeviceName;
  write_adapter(adapter, subnet[host], name);
  write_port(adapter / "ports" / std::to_string(limits::kPort), subnet[host], subnet.link);
  write_parent_device(adapter / "device");
  write_verbs_node(top);
  write_management_nodes(top, subnet.link);
}

}  // namespace verbatim::broker
