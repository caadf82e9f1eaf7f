// SPDX-License-Identifier: GPL-2.0-or-later
#pragma once

#include <cstdint>

namespace verbatim::observer {

/// The inode at the other end of a connected Unix socket. Zero if that end is closed or has not
/// been accepted, or if the kernel will not say.
uint32_t unix_peer_of(uint32_t inode);

}  // namespace verbatim::observer
