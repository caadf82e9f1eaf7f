#pragma once

#include <string>

#include "cli/command.h"
#include "fabric/location.h"
#include "os/fd.h"
#include "os/function_ref.h"

/// A service is a process of a fabric's own. It runs as a hidden command, whose standard input is
/// its listening socket.
namespace verbatim::cli {

using Serve = void (*)(const fabric::Location& location, os::Fd listener);
void add_service_command(CommandLine& line, const char* name, Serve serve);

/// Connects to the socket at `path`. If nobody listens there, it makes room and starts the service.
os::Fd reach_service(const char* name, const fabric::Location& location, const std::string& path,
                     os::FunctionRef<void()> make_room);

}  // namespace verbatim::cli
