#pragma once

#include <sys/socket.h>

#include <span>
#include <string>

#include "os/fd.h"

namespace verbatim::os {

/// Unix sockets that carry whole messages, each with at most one descriptor.

Fd listen_at(const std::string& path);
/// Gives an empty Fd if nobody listens there.
Fd connect_to(const std::string& path);
/// As it was when it connected. Nobody's, if that is unknown.
ucred peer_of(const Fd& socket);
bool peer_is_this_user(const Fd& socket);

bool send_message(const Fd& socket, std::span<const std::byte> message, int passed = -1);
/// Returns the message's size: 0 at the end of the connection, or minus an error number.
long receive_message(const Fd& socket, std::span<std::byte> message, Fd& passed);

}  // namespace verbatim::os
