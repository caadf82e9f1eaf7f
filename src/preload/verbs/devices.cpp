// Finding, opening and closing the device.

#include <cinttypes>
#include <cstdio>

#include "driver/process.h"
#include "preload/verbs/operations.h"

#undef ibv_get_device_list

namespace verbatim::preload {
namespace {

using driver::Registry;

/// Vendors' libraries look behind an ibv_device for their own tables, and decline on zeros.
struct PaddedDevice : ibv_device {
  PaddedDevice() : ibv_device{} {
    node_type = IBV_NODE_CA;
    transport_type = IBV_TRANSPORT_IB;
    std::snprintf(name, sizeof name, "%s", fabric::kDeviceName);
    std::snprintf(dev_name, sizeof dev_name, "%s", fabric::kVerbsNodeName);
    std::snprintf(dev_path, sizeof dev_path, "/sys/class/infiniband_verbs/%s", dev_name);
    std::snprintf(ibdev_path, sizeof ibdev_path, "/sys/class/infiniband/%s", name);
  }

  std::array<std::byte, 1024> padding{};
};

ibv_device* the_device() {
  static PaddedDevice device;
  return &device;
}

[[gnu::constructor]] void start() { driver::start_process(); }

}  // namespace

VERBATIM_EXPORT int ibv_read_sysfs_file(const char*, const char*, char*, size_t);

VERBATIM_EXPORT ibv_device** ibv_get_device_list(int* count) {
  if (count != nullptr) *count = 0;
  if (error_number("get_device_list", [] {}) != 0) return nullptr;
  auto** list = static_cast<ibv_device**>(std::calloc(2, sizeof(void*)));
  const bool present = list != nullptr && driver::placement() != nullptr;
  if (present) list[0] = the_device();
  if (count != nullptr) *count = present ? 1 : 0;
  return list;
}

VERBATIM_EXPORT void ibv_free_device_list(ibv_device** list) { std::free(list); }

VERBATIM_EXPORT const char* ibv_get_device_name(ibv_device* device) {
  return pointer_or_null([=] { return +argument(device).name; });
}

/// The kernel's index, which a device that it does not know lacks.
VERBATIM_EXPORT int ibv_get_device_index(ibv_device* /*device*/) { return -1; }

VERBATIM_EXPORT __be64 ibv_get_device_guid(ibv_device* device) {
  std::array<char, 24> text{};
  if (device != the_device() ||
      ibv_read_sysfs_file(device->ibdev_path, "node_guid", text.data(), text.size()) < 0) {
    return 0;
  }
  *std::remove(text.begin(), text.end() - 1, ':') = '\0';
  return htobe64(std::strtoull(text.data(), nullptr, 16));
}

VERBATIM_EXPORT ibv_context* ibv_open_device(ibv_device* device) {
  return pointer_or_null("open_device", [=] {
    require(device == the_device(), "there is no such device", ENODEV);
    auto& opened = create<driver::DeviceContext>(device);
    opened.priv = unknown_verb_trap();
    for (auto* add : {add_query_operations, add_domain_operations, add_memory_operations,
                      add_cq_operations, add_srq_operations, add_qp_operations}) {
      add(opened);
    }
    return &opened.context;
  });
}

VERBATIM_EXPORT int ibv_close_device(ibv_context* context) {
  return zero_or_minus_one("close_device", [=] { Registry::instance().close(context); });
}

}  // namespace verbatim::preload
