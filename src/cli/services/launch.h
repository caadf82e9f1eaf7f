#pragma once

#include <string>

#include "cli/command.h"
#include "fabric/connection.h"
#include "fabric/location.h"

/// How the commands find a fabric, and start its broker.
namespace verbatim::cli {

/// A service is a process of a fabric's own. It runs as a hidden command, whose standard input is
/// its listening socket.
using Serve = void (*)(const fabric::Location& location, os::Fd listener);
void add_service_command(CommandLine& line, const char* name, Serve serve);
void start_service(const char* name, const fabric::Location& location, const os::Fd& listener);

void add_broker_command(CommandLine& line);

/// Creates this user's runtime folder if need be, and refuses one that others could tamper with.
fabric::Location locate_fabric(const std::string& name);

os::Fd connect_or_start(const fabric::Location& location);
fabric::Connection connect_to_running(const std::string& name);

}  // namespace verbatim::cli
