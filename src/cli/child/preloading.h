#pragma once

#include <string>

/// Getting the library into the user's command.
namespace verbatim::cli {

/// The file that execvp() would choose, or nothing.
std::string find_program(const std::string& name);

/// Finds the library from this program's own place, so that an installation can be moved.
std::string find_library();

/// For whatever this process starts from now on.
void preload(const std::string& library);

/// Says on standard error if the loader will leave the library out of a command. That is no reason
/// to refuse it: it may only be there to start other programs.
void warn_unless_preloadable(const std::string& command);

}  // namespace verbatim::cli
