#include "cli/command.h"

#include <filesystem>

#include "fabric/location.h"

namespace verbatim::cli {

std::string fault_in_name(const std::string& name) {
  return fabric::is_plain_name(name) ? "" : fabric::kPlainNameRule;
}

std::string fault_in_path(const std::string& path) {
  return path.empty() ? "the name is empty" : "";
}

std::string default_fabric() {
  const char* root = std::getenv(fabric::kHostVariable);
  const std::filesystem::path folder =
      root != nullptr ? fabric::Placement::from_root(root).fabric.folder : "";
  const std::string name = folder.filename();
  return fabric::is_plain_name(name) ? name : "default";
}

CLI::App& add_on_fabric(CLI::App& parent, const std::string& name, const std::string& help,
                        std::string& fabric) {
  CLI::App& command = *parent.add_subcommand(name, help);
  command.add_option("NAME", fabric, "The fabric")->required()->check(fault_in_name);
  return command;
}

void add_link_option(CLI::App& command, std::optional<LinkLayer>& link) {
  add_choice(command, "--link", link, {{"ib", LinkLayer::kInfiniBand}, {"roce", LinkLayer::kRoce}},
             "The fabric's link layer; a new fabric's default is ib");
}

}  // namespace verbatim::cli
