#pragma once

#include <infiniband/verbs.h>

#include "driver/driver.h"

/// What the device and its port say when they are queried.
namespace verbatim::driver {

ibv_device_attr_ex device_attributes(const Driver& driver);
ibv_port_attr port_attributes(const Driver& driver, uint32_t port);
/// Throws ENODATA for a free place in the table.
ibv_gid_entry gid_entry(const Driver& driver, uint32_t port, uint32_t index);
ibv_gid_entry gid_entry_or_zeros(const Driver& driver, uint32_t port, uint32_t index);

inline void check_port(uint32_t port) { require(port == limits::kPort, "the only port is 1"); }

}  // namespace verbatim::driver
