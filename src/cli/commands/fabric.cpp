#include "cli/commands/fabric.h"

#include <sys/mman.h>
#include <unistd.h>

#include "cli/commands/fault.h"
#include "cli/services/brokers.h"
#include "cli/session/fault_client.h"
#include "subnet/topology.h"

namespace verbatim::cli {
namespace {

struct FabricOptions {
  std::string name;
  std::string topology;
  std::optional<LinkLayer> link;
  std::optional<bool> external_manager;
  std::string node;
  uint32_t port = 0;
};

/// The file may be a pipe, which the broker must not wait for.
os::Fd copy_to_memory(const std::string& path) {
  const os::Fd file = path == "-" ? os::Fd(STDIN_FILENO) : os::open_file(path, O_RDONLY);
  os::Fd copy(checked(memfd_create("verbatim-topology", MFD_CLOEXEC), "create a memory file"));
  std::vector<char> buffer(1U << 16);
  for (size_t total = 0; total <= subnet::kMaxTopologyBytes;) {
    const long size = os::sys_retry(SYS_read, file.get(), buffer.data(), buffer.size());
    if (checked(size, ("read " + path).c_str()) == 0) return copy;
    total += checked(os::sys(SYS_write, copy.get(), buffer.data(), size), "copy the topology");
  }
  fail(EFBIG, path + " is over 256 MiB, which is more than any subnet needs");
}

int bring_up(const FabricOptions& options) {
  const os::Fd topology = options.topology.empty() ? os::Fd() : copy_to_memory(options.topology);
  try {
    fabric::Connection(connect_or_start(locate_fabric(options.name)))
        .ask(fabric::KeepFabric{options.link.value_or(LinkLayer::kInfiniBand),
                                options.external_manager.value_or(false)},
             topology.get());
  } catch (const Error& error) {
    if (error.code() != subnet::kBrokenTopology) throw;
    fail(error.code(), options.topology + ":" + error.what());
  }
  return EXIT_SUCCESS;
}

int bring_down(const FabricOptions& options) {
  fabric::Connection broker = connect_to_running(options.name);
  try {
    for (const RuleStatus& status : FaultClient(broker).list()) {
      if (status.rule.session == fabric::SessionId{}) report_if_unfired(status);
    }
    broker.ask(fabric::EndFabric{});
  } catch (const Error& error) {
    if (error.code() != EPROTO) throw;
    kill_foreign_broker(broker, locate_fabric(options.name));
  }
  return EXIT_SUCCESS;
}

int set_link(const FabricOptions& options, bool up) {
  connect_to_running(options.name)
      .ask(fabric::SetLink{fabric::to_name(options.node), options.port, up});
  return EXIT_SUCCESS;
}

void add_up(CommandLine& line, CLI::App& parent, const std::shared_ptr<FabricOptions>& options) {
  CLI::App& up =
      add_on_fabric(parent, "up", "Start a fabric that lasts until `down`", options->name);
  up.add_option("--topology", options->topology,
                "What ibnetdiscover printed, or - for standard input; without it, hosts appear as "
                "they are named")
      ->check(fault_in_path)
      ->type_name("FILE");
  add_choice(up, "--sm", options->external_manager, {{"builtin", false}, {"external", true}},
             "With external, no port is active until a manager such as opensm has run");
  add_link_option(up, options->link);
  up.callback([&line, options] {
    if (options->link == LinkLayer::kRoce &&
        (!options->topology.empty() || options->external_manager == true)) {
      throw CLI::ValidationError("RoCE has no subnet, so it takes no --topology or --sm external");
    }
    line.action = [options] { return bring_up(*options); };
  });
}

}  // namespace

void add_fabric_command(CommandLine& line) {
  const auto options = std::make_shared<FabricOptions>();
  CLI::App& command = *line.app.add_subcommand(kFabricCommand, "Start, end or change a fabric");
  command.require_subcommand(1);
  add_up(line, command, options);
  add_fault_commands(line, command);
  add_on_fabric(command, "down", "End a fabric; its programs' devices fail", options->name)
      .callback([&line, options] { line.action = [options] { return bring_down(*options); }; });

  CLI::App& link = *command.add_subcommand("link", "Pull a cable out, or put it back");
  link.require_subcommand(1);
  for (const bool up : {false, true}) {
    CLI::App& change = add_on_fabric(link, up ? "up" : "down",
                                     up ? "Put a cable back" : "Pull a cable out", options->name);
    change.add_option("NODE", options->node, "Either end's description or GUID")->required();
    change.add_option("PORT", options->port, "Its port, if it has several cables")
        ->check(CLI::Range(1, 254));
    change.callback([&line, options, up] { line.action = [=] { return set_link(*options, up); }; });
  }
}

}  // namespace verbatim::cli
