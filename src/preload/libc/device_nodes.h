#pragma once

#include <optional>

namespace verbatim::preload {

/// If `path` names one of the devices in /dev/infiniband that we provide, opens it as open(2) does.
std::optional<int> open_device_node(const char* path, int flags);

}  // namespace verbatim::preload
