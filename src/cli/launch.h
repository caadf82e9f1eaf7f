#pragma once

#include <string>

#include "cli/command.h"
#include "fabric/connection.h"
#include "fabric/location.h"

/// How the commands find a fabric, and start its broker.
namespace verbatim::cli {

/// The hidden command that a broker runs as. Its standard input is the listening socket.
void add_broker_command(CommandLine& line);

/// Creates this user's runtime folder if need be, and refuses one that others could tamper with.
fabric::Location locate_fabric(const std::string& name);

os::Fd connect_or_start(const fabric::Location& location);
fabric::Connection connect_to_running(const std::string& name);

}  // namespace verbatim::cli
