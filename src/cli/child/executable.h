#pragma once

#include <string>

/// What can be told of the user's command before it runs.
namespace verbatim::cli {

/// The file that execvp() would choose, or nothing.
std::string find_program(const std::string& name);

/// Says on standard error if the loader will leave the library out of a command. That is no reason
/// to refuse it: it may only be there to start other programs.
void warn_unless_preloadable(const std::string& command);

}  // namespace verbatim::cli
