// What the device and its port are.

#include "driver/attributes.h"
#include "fabric/identity.h"
#include "preload/verbs/operations.h"

#undef ibv_query_port

namespace verbatim::preload {
namespace {

const driver::Driver& driver_of(const ibv_context* context) { return device_of(context).driver(); }

/// The caller's struct may be from an older or a newer rdma-core than ours.
template <class T>
void fill(void* result, size_t size, const T& value) {
  require(result != nullptr, "an argument is null");
  std::memset(result, 0, size);
  std::memcpy(result, &value, std::min(size, sizeof value));
}

int query_device_ex(ibv_context* context, const ibv_query_device_ex_input* input,
                    ibv_device_attr_ex* attributes, size_t size) {
  return error_number("query_device", [=] {
    require(input == nullptr || input->comp_mask == 0, "comp_mask has unknown bits");
    require(size >= sizeof(ibv_device_attr), "the attributes are too short");
    fill(attributes, size, driver::device_attributes(driver_of(context)));
  });
}

int query_port(ibv_context* context, uint8_t port, ibv_port_attr* attributes, size_t size) {
  return error_number("query_port", [=] {
    fill(attributes, size, driver::port_attributes(driver_of(context), port));
  });
}

int query_clock(ibv_context* context, ibv_values_ex* values) {
  return error_number("query_rt_values", [=] {
    device_of(context);
    require((argument(values).comp_mask & ~IBV_VALUES_MASK_RAW_CLOCK) == 0,
            "comp_mask has unknown bits");
    // As on ConnectX, the whole count is in one field.
    if (values->comp_mask != 0)
      values->raw_clock = {0, os::Clock::now().time_since_epoch().count()};
  });
}

std::span<const PKey> pkeys_of(const ibv_context* context, uint8_t port) {
  driver::check_port(port);
  return driver_of(context).host().pkeys();
}

void fill_gid_entry(const ibv_context* context, uint32_t port, uint32_t index, ibv_gid_entry* entry,
                    uint32_t flags, size_t size) {
  require(flags == 0 && size >= sizeof *entry, "the flags or the entry's size are unknown");
  fill(entry, size, driver::gid_entry(driver_of(context), port, index));
}

}  // namespace

VERBATIM_EXPORT int ibv_query_device(ibv_context* context, ibv_device_attr* attributes) {
  return query_device_ex(context, nullptr, reinterpret_cast<ibv_device_attr_ex*>(attributes),
                         sizeof *attributes);
}

/// Programs that call this by name have the struct as it was before port_cap_flags2.
VERBATIM_EXPORT int ibv_query_port(ibv_context* context, uint8_t port,
                                   _compat_ibv_port_attr* attributes) {
  return query_port(context, port, reinterpret_cast<ibv_port_attr*>(attributes),
                    offsetof(ibv_port_attr, port_cap_flags2));
}

/// In units of 100 Mb/s.
VERBATIM_EXPORT int ibv_query_port_speed(ibv_context* context, uint32_t port, uint64_t* speed) {
  return error_number("query_port", [=] {
    const driver::Driver& driver = driver_of(context);
    driver::check_port(port);
    argument(speed) = driver.memory().subnet.port_of(driver.host_id()).rate.total();
  });
}

VERBATIM_EXPORT int ibv_query_gid(ibv_context* context, uint8_t port, int index, ibv_gid* gid) {
  return zero_or_minus_one("query_gid", [=] {
    argument(gid) = driver::gid_entry_or_zeros(driver_of(context), port, index).gid;
  });
}

VERBATIM_EXPORT int _ibv_query_gid_ex(ibv_context* context, uint32_t port, uint32_t index,
                                      ibv_gid_entry* entry, uint32_t flags, size_t size) {
  return error_number("query_gid",
                      [=] { fill_gid_entry(context, port, index, entry, flags, size); });
}

VERBATIM_EXPORT ssize_t _ibv_query_gid_table(ibv_context* context, ibv_gid_entry* entries,
                                             size_t room, uint32_t flags, size_t size) {
  uint32_t count = 0;
  const int error = error_number("query_gid_table", [&] {
    count = driver_of(context).host().gid_count;
    require(entries != nullptr && room >= count, "the table does not fit");
    for (uint32_t index = 0; index < count; ++index) {
      auto* entry =
          reinterpret_cast<ibv_gid_entry*>(reinterpret_cast<char*>(entries) + index * size);
      fill_gid_entry(context, limits::kPort, index, entry, flags, size);
    }
  });
  return error != 0 ? -error : static_cast<ssize_t>(count);
}

/// Private to rdma-core, whose own tools call it. It has sysfs's two types: 1 is RoCEv2.
VERBATIM_EXPORT int ibv_query_gid_type(ibv_context* context, uint8_t port, unsigned index,
                                       int* type) {
  return zero_or_minus_one("query_gid", [=] {
    const ibv_gid_entry entry = driver::gid_entry_or_zeros(driver_of(context), port, index);
    argument(type) = entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? 1 : 0;
  });
}

VERBATIM_EXPORT int ibv_query_pkey(ibv_context* context, uint8_t port, int index, __be16* pkey) {
  return zero_or_minus_one("query_pkey", [=] {
    const std::span<const PKey> table = pkeys_of(context, port);
    require(static_cast<size_t>(index) < table.size(), "the index is beyond the port's table");
    argument(pkey) = htobe16(raw(table[index]));
  });
}

VERBATIM_EXPORT int ibv_get_pkey_index(ibv_context* context, uint8_t port, __be16 pkey) {
  return result_or(-1, as_verb("get_pkey_index", [=] {
    const std::span<const PKey> table = pkeys_of(context, port);
    const auto found = std::find(table.begin(), table.end(), PKey{be16toh(pkey)});
    require(found != table.end(), "the port has no such P_Key", ENOENT);
    return static_cast<int>(found - table.begin());
  }));
}

void add_query_operations(verbs_context& table) {
  table.query_device_ex = query_device_ex;
  table.query_port = query_port;
  table.query_rt_values = query_clock;
  table.context.ops._compat_query_device = ibv_query_device;
  table.context.ops._compat_query_port = ibv_query_port;
}

}  // namespace verbatim::preload
