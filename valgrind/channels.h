// SPDX-License-Identifier: GPL-2.0-or-later
#pragma once

#include <optional>

#include "core.h"

/// Keys for what processes synchronise through in the kernel. Where the two ends cannot be matched
/// up, as with Unix sockets, all of a kind share one key, which may hide a race but invents none.
namespace verbatim::observer {

inline constexpr trace::SyncKey kConnectionKey{4};
/// File locks, message queues and System V semaphores.
inline constexpr trace::SyncKey kKernelObjectKey{5};

/// None for a terminal or another device.
std::optional<trace::SyncKey> key_of_descriptor(uint64_t fd);
/// Zero for anything but a stream socket.
uint64_t unread_in_stream(uint64_t fd);
/// For making or removing a file as a signal to others. None if the path cannot be read.
std::optional<trace::SyncKey> key_of_path(uint64_t path);

/// Where a file's first byte is among all shared memory.
uint64_t place_of_file(uint64_t device, uint64_t inode);

}  // namespace verbatim::observer
