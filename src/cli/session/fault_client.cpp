#include "cli/session/fault_client.h"

#include <cinttypes>
#include <cstdio>

namespace verbatim::cli {
namespace {

/// It is no error, since a host that listens may yet appear.
void warn_if_off_the_wire(const fabric::FaultRule& rule, const fabric::Subnet& subnet) {
  if (!rule.selects_packets()) return;
  for (uint32_t index = 0; index < subnet.host_count; ++index) {
    const auto host = static_cast<fabric::HostId>(index);
    if (rule.applies_to_port(host) && subnet[host].wire.listens) return;
  }
  std::fprintf(stderr,
               "verbatim: fault rule '%s' acts only on a host with --listen, and applies to none "
               "so far\n",
               rule.text.data());
}

}  // namespace

FaultClient::FaultClient(fabric::Connection& broker)
    : broker_(broker),
      memory_(os::Mapping::of_file(broker.ask(fabric::MapFabric{}).passed.get(),
                                   {0, sizeof(nic::HostMemory)})) {}

std::vector<fabric::RuleId> FaultClient::add(const std::vector<fabric::FaultRule>& rules) {
  // Only a poster that has been stopped in mid-copy takes this long. Its QP hears when it goes on.
  constexpr std::chrono::seconds kPatience{5};
  std::vector<fabric::RuleId> ids;
  for (const fabric::FaultRule& rule : rules) {
    try {
      ids.push_back(broker_.ask(fabric::AddFault{rule}).reply.rule);
    } catch (const Error& error) {
      for (const fabric::RuleId id : ids) remove(id);
      fail(error.code(), std::string("fault rule '") + rule.text.data() + "': " + error.what());
    }
  }
  for (const RuleStatus& status : list()) {
    if (std::ranges::count(ids, status.id) != 0) warn_if_off_the_wire(status.rule, memory().subnet);
  }
  os::wait_until(os::Clock::now() + kPatience, [&] { return !memory().faults.spreading; });
  return ids;
}

void FaultClient::remove(fabric::RuleId id) { broker_.ask(fabric::RemoveFault{id}); }

std::vector<RuleStatus> FaultClient::list() const {
  std::vector<RuleStatus> rules;
  for (const fabric::FaultTable::Slot& slot : memory().faults.slots()) {
    const RuleStatus status{slot.id, slot.rule, slot.matched, slot.fired};
    if (status.id != fabric::RuleId{} && slot.id == status.id) rules.push_back(status);
  }
  std::ranges::sort(rules, {}, &RuleStatus::id);
  return rules;
}

bool report_if_unfired(const RuleStatus& status) {
  if (status.fired > 0) return false;
  std::fprintf(stderr, "verbatim: fault rule '%s' never fired", status.rule.text.data());
  if (!status.rule.timed) {
    std::fprintf(stderr, "; it matched %" PRIu64 " time%s", status.matched,
                 status.matched == 1 ? "" : "s");
  }
  std::fputc('\n', stderr);
  return true;
}

}  // namespace verbatim::cli
