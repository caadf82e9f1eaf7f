#include "model/nic/spec.h"

#include "model/nic/totals.h"
#include "os/error.h"

namespace verbatim::model {
namespace {

constexpr auto kMissPolicies = std::to_array<rules::Choice>({
    {"blocking", raw(MissPolicy::kBlocking)},
    {"non-blocking", raw(MissPolicy::kNonBlocking)},
    {"gccache", raw(MissPolicy::kGcCache)},
});
constexpr auto kClearProtocols = std::to_array<rules::Choice>({
    {"held", raw(ClearProtocol::kHeld)},
    {"plain", raw(ClearProtocol::kPlain)},
});
constexpr double kLongestNs = 1e6;

void add_cache(Parameters& all, const std::string& type, CacheSpec& cache) {
  all.add_power_of_two(type + ".sets", cache.sets, 1, 1U << 22, "Sets");
  all.add_count(type + ".ways", cache.ways, 1, 1024, "Entries in a set");
  all.add_power_of_two(
      type + ".entry_bytes", cache.entry_bytes, 8, 4096,
      type == "mtt" ? "What a miss reads, at 8 bytes a page" : "What a miss reads");
  all.add_count(type + ".miss_slots", cache.miss_slots, 1, 1024, "Fetches in flight at once");
  all.add_real(type + ".fill_ns", cache.fill_ns, 0, kLongestNs,
               "How long a miss lasts beyond its PCIe read");
  all.add_real(type + ".miss_ns", cache.miss_ns, 0, kLongestNs, "Pipeline time for a miss");
}

}  // namespace

void NicSpec::check() const {
  for (size_t type = 0; type < kContextTypes; ++type) {
    if (uint64_t{caches[type].sets} * caches[type].ways <= 1U << 22) continue;
    fail(EINVAL, std::string(name_of(ContextType(type))) + ": sets * ways is over 4194304");
  }
}

Parameters parameters_of(NicSpec& nic) {
  Parameters all;
  const auto add_time = [&](const char* name, double& value, const char* help) {
    all.add_real(name, value, 0, kLongestNs, help);
  };
  all.add_real("link.gbps", nic.link.gbps, 1, 1e5, "Data rate each way, of all ports together");
  add_time("link.latency_ns", nic.link.latency_ns, "One way, with a switch and both NICs' ports");
  all.add_power_of_two("link.mtu", nic.link.mtu, 256, NicSpec::kMaxMtu,
                       "The most payload in a packet");
  all.add_count("link.header_bytes", nic.link.header_bytes, 0, 1024, "What each packet adds");

  all.add_real("pcie.gbps", nic.pcie.gbps, 1, 1e5, "Data rate each way, before TLP headers");
  all.add_real("pcie.read_ns", nic.pcie.read_ns, 1, kLongestNs, "A read's round trip");
  add_time("pcie.write_ns", nic.pcie.write_ns, "One way, for a DMA write or a doorbell");
  all.add_count("pcie.reads", nic.pcie.reads, 1, 1U << 16, "Reads in flight at once");
  all.add_power_of_two("pcie.max_payload", nic.pcie.max_payload, 64, 4096, "The most in a TLP");
  all.add_power_of_two("pcie.max_read", nic.pcie.max_read, 64, 4096, "The most in one read");

  add_time("pipeline.turn_ns", nic.pipeline.turn_ns, "Giving a QP its turn to send");
  add_time("pipeline.issue_ns", nic.pipeline.issue_ns, "Sending a request, for each TLP");
  add_time("pipeline.serve_ns", nic.pipeline.serve_ns, "Serving a request, for each TLP");
  add_time("pipeline.response_ns", nic.pipeline.response_ns, "Taking a response, for each TLP");
  add_time("pipeline.ack_ns", nic.pipeline.ack_ns, "Taking an acknowledgement");
  add_time("pipeline.qp_ns", nic.pipeline.qp_ns, "The least time between one QP's requests");

  all.add_count("wqe.per_turn", nic.wqe.per_turn, 1, 1024, "The most packets in a QP's turn");
  all.add_count("wqe.slots", nic.wqe.slots, 1, 1U << 20, "Outstanding WQEs that the NIC keeps");
  add_time("wqe.refetch_ns", nic.wqe.refetch_ns, "Pipeline time for one that it did not keep");

  all.add_count("atomics.locks", nic.atomics.locks, 1, 1U << 20, "An address takes its remainder");
  add_time("atomics.hold_ns", nic.atomics.hold_ns, "How long an atomic holds its lock");
  add_time("atomics.step_ns", nic.atomics.step_ns, "Pipeline time for serving an atomic");

  all.add_choice("clear.protocol", nic.clear.protocol, kClearProtocols, "held or plain");
  add_time("clear.pipeline_ns", nic.clear.pipeline_ns, "Pipeline time for a Clear");
  add_time("clear.update_ns", nic.clear.update_ns, "The driver's time to write the context");

  all.add_choice("cache.policy", nic.policy, kMissPolicies, "blocking, non-blocking or gccache");
  for (size_t type = 0; type < kContextTypes; ++type) {
    add_cache(all, std::string(name_of(ContextType(type))), nic.caches[type]);
  }
  return all;
}

}  // namespace verbatim::model
