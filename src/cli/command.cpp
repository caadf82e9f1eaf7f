#include "cli/command.h"

#include <fmt/format.h>

#include <filesystem>

#include "fabric/location.h"
#include "model/nic/nic_file.h"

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

CLI::Validator suggesting(const std::vector<std::string_view>& words) {
  return CLI::Validator(fmt::format("{{{}}}", fmt::join(words, ",")));
}

void add_link_option(CLI::App& command, std::optional<LinkLayer>& link) {
  add_choice(command, "--link", link, {{"ib", LinkLayer::kInfiniBand}, {"roce", LinkLayer::kRoce}},
             "The fabric's link layer; a new fabric's default is ib");
}

void add_nic_option(CLI::App& command, std::string& nic) {
  std::vector<std::string_view> values = model::built_in_nics();
  values.emplace_back("FILE");
  command.add_option("--nic", nic, "A built-in NIC, or a NIC file")
      ->check(suggesting(values))
      ->type_name("NIC")
      ->capture_default_str();
}

}  // namespace verbatim::cli
