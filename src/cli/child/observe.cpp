#include "cli/child/observe.h"

#include <filesystem>

#include "cli/child/preloading.h"
#include "os/error.h"

namespace verbatim::cli {

std::vector<std::string> observed(char** command, const fabric::Location& location) {
  const std::string launcher = installation_prefix() / "libexec/verbatim/observe";
  if (!std::filesystem::exists(launcher)) {
    fail(ENOENT, launcher + " is missing; install Valgrind and build Verbatim again");
  }
  std::vector<std::string> words{launcher, "--stream=" + location.events()};
  for (; *command != nullptr; ++command) words.emplace_back(*command);
  return words;
}

}  // namespace verbatim::cli
