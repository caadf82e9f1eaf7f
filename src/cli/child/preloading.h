#pragma once

#include <filesystem>
#include <string>

/// Getting the library into the user's command.
namespace verbatim::cli {

/// Found from this program's own place, so that an installation can be moved.
std::filesystem::path installation_prefix();

std::string find_library();

/// For whatever this process starts from now on.
void preload(const std::string& library);

}  // namespace verbatim::cli
