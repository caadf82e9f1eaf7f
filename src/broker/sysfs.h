#pragma once

#include <filesystem>

#include "fabric/subnet.h"

namespace verbatim::broker {

/// Writes, under `root`, the files that the kernel would show for one adapter in /sys and /dev.
void write_sysfs(const std::filesystem::path& root, const fabric::Subnet& subnet,
                 fabric::HostId host, std::string_view name);

}  // namespace verbatim::broker
