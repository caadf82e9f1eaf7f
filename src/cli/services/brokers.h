#pragma once

#include <string>

#include "cli/command.h"
#include "fabric/connection.h"
#include "fabric/location.h"

/// How the commands find a fabric and its broker.
namespace verbatim::cli {

inline constexpr const char* kBrokerCommand = "broker";
void add_broker_command(CommandLine& line);

/// Creates this user's runtime folder if need be, and refuses one that others could tamper with.
fabric::Location locate_fabric(const std::string& name);

os::Fd connect_or_start(const fabric::Location& location);
fabric::Connection connect_to_running(const std::string& name);

/// Ends a fabric whose broker is of another build, and so understands no request of ours.
void kill_foreign_broker(fabric::Connection& broker, const fabric::Location& location);

}  // namespace verbatim::cli
