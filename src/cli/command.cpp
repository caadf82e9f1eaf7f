#include "cli/command.h"

#include "fabric/location.h"

namespace verbatim::cli {

std::string fault_in_name(const std::string& name) {
  return fabric::is_plain_name(name) ? "" : fabric::kPlainNameRule;
}

void add_link_option(CLI::App& command, std::optional<LinkLayer>& link) {
  add_choice(command, "--link", link, {{"ib", LinkLayer::kInfiniBand}, {"roce", LinkLayer::kRoce}},
             "The fabric's link layer; a new fabric's default is ib");
}

}  // namespace verbatim::cli
