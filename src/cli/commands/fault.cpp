#include "cli/commands/fault.h"

#include <fmt/core.h>

#include "cli/services/brokers.h"
#include "cli/session/fault_client.h"
#include "cli/session/rule_sources.h"

namespace verbatim::cli {
namespace {

struct FaultCommandOptions {
  std::string fabric;
  RuleSources sources;
  std::vector<uint32_t> ids;
  bool all = false;
};

int add_rules(const std::string& name, const std::vector<fabric::FaultRule>& rules) {
  fabric::Connection broker = connect_to_running(name);
  for (const fabric::RuleId id : FaultClient(broker).add(rules)) fmt::print("{}\n", raw(id));
  return EXIT_SUCCESS;
}

int list_rules(const FaultCommandOptions& options) {
  constexpr const char* kRow = "{:>4}  {:>10}  {:>10}  {:<6}  {}\n";
  fabric::Connection broker = connect_to_running(options.fabric);
  fmt::print(kRow, "ID", "MATCHED", "FIRED", "SCOPE", "RULE");
  for (const auto& [id, rule, matched, fired] : FaultClient(broker).list()) {
    fmt::print(kRow, raw(id), matched, fired,
               rule.session == fabric::SessionId{} ? "fabric" : "run", rule.text.data());
  }
  return EXIT_SUCCESS;
}

int remove_rules(const FaultCommandOptions& options) {
  fabric::Connection broker = connect_to_running(options.fabric);
  FaultClient faults(broker);
  std::set<uint32_t> missing(options.ids.begin(), options.ids.end());
  std::vector<RuleStatus> chosen = faults.list();
  std::erase_if(chosen, [&](const RuleStatus& status) {
    return options.all ? status.rule.session != fabric::SessionId{}
                       : missing.erase(raw(status.id)) == 0;
  });
  if (!missing.empty())
    fail(ENOENT, fmt::format("the fabric has no fault rule {}", *missing.begin()));
  for (const RuleStatus& status : chosen) {
    faults.remove(status.id);
    report_if_unfired(status);
  }
  return EXIT_SUCCESS;
}

}  // namespace

void add_fault_commands(CommandLine& line, CLI::App& fabric_command) {
  const auto options = std::make_shared<FaultCommandOptions>();
  CLI::App& fault =
      *fabric_command.add_subcommand("fault", "Change a running fabric's fault rules");
  fault.require_subcommand(1);

  CLI::App& add = add_on_fabric(fault, "add", "Add rules, and print their ids", options->fabric);
  add.add_option("RULE", options->sources.texts, "In quotes, such as 'drop chance=1%'");
  options->sources.add_file_and_seed_options(add, "--file");
  add.callback([&line, options] {
    if (options->sources.texts.empty() && options->sources.files.empty()) {
      throw CLI::ValidationError("give a RULE or a --file");
    }
    line.action = [options, rules = options->sources.read()] {
      return add_rules(options->fabric, rules);
    };
  });

  add_on_fabric(fault, "list", "Show the rules and their counts", options->fabric)
      .callback([&line, options] { line.action = [options] { return list_rules(*options); }; });

  CLI::App& remove =
      add_on_fabric(fault, "remove", "Remove rules, and end their outages", options->fabric);
  remove.add_flag("--all", options->all, "All but those that belong to a run")
      ->excludes(remove.add_option("ID", options->ids, "As `add` and `list` print them"));
  remove.callback([&line, options] {
    if (options->ids.empty() && !options->all) throw CLI::ValidationError("give an ID or --all");
    line.action = [options] { return remove_rules(*options); };
  });
}

}  // namespace verbatim::cli
