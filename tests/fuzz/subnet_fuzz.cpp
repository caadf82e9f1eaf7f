#include "fabric/route.h"
#include "fuzz/fuzz.h"
#include "subnet/administration.h"
#include "subnet/builder.h"
#include "subnet/carry.h"
#include "subnet/manager.h"

namespace verbatim::fuzz {
namespace {

constexpr std::string_view kTopology =
    "Ca 1 \"a\"\n[1] \"s\"[1]\nCa 2 \"b\"\n[2] \"t\"[1]\n"
    "Switch 3 \"s\"\n[2] \"t\"[2]\n[3] \"t\"[3]\nSwitch 17 \"t\"\n";

std::string request(MadClass mad_class, MadMethod method, uint16_t attribute, uint32_t modifier) {
  const uint8_t version = mad_class == MadClass::kAdministration ? kSaClassVersion : 1;
  Smp smp{{1, mad_class, version, method, 0, 2, {}, attribute, 0, modifier}};
  if (mad_class == MadClass::kDirectedSubnet) {
    smp.directed_source = smp.directed_destination = kPermissiveLid;
    smp.initial_path = {0, 1, 2};
  }
  return bytes_of(smp) + bytes_of(Lid{3});
}

}  // namespace

std::vector<std::string> seeds() {
  std::vector<std::string> all;
  for (const MadMethod method : {MadMethod::kGet, MadMethod::kSet}) {
    for (uint16_t attribute = 0x10; attribute <= 0x20; ++attribute) {
      for (const MadClass each : {MadClass::kSubnet, MadClass::kDirectedSubnet}) {
        all.push_back(request(each, method, attribute, attribute == 0x18 ? 0x10001 : 0));
      }
    }
    all.push_back(request(MadClass::kPerformance, method, 0x12, 0));
  }
  for (const uint16_t attribute : {0x11, 0x12, 0x14, 0x15, 0x18, 0x20, 0x33, 0x35, 0x38}) {
    all.push_back(request(MadClass::kAdministration, kSaGetTable, attribute, 0));
  }
  all.push_back(request(MadClass::kAdministration, MadMethod::kSet, 0x38, 0));
  return all;
}

/// No MAD, to a node's agents or to the SA, leaves a subnet that its manager cannot put right.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  struct Input {
    Mad mad;
    Lid lid;
  };
  static const subnet::Topology topology = subnet::parse_topology(kTopology);
  const auto input = value_from<Input>(data, size);
  const os::Mapping memory = os::Mapping::zeros(sizeof(fabric::Subnet));
  auto& built = *memory.as<fabric::Subnet>();
  subnet::build(built, topology);
  subnet::Manager manager(built, Lid{1}, {});
  const fabric::PortId a = built[fabric::HostId{0}].port;
  const fabric::PortId b = built[fabric::HostId{1}].port;

  if (const auto arrival = subnet::carry(built, a, {input.mad, {.lid = input.lid}})) {
    check(arrival->packet.mad.header.transaction == input.mad.header.transaction.get(),
          "the TID is kept");
    if (arrival->host == subnet::kManagerHost) {
      subnet::Memberships memberships(built);
      check(subnet::administer(built, memberships, arrival->packet).size() % 8 == 0,
            "the SA answers in whole records");
    } else {
      check(raw(arrival->host) < built.host_count, "it arrives at a host");
    }
  }
  manager.sweep();
  if (built[a].state == PortState::kActive && built[b].state == PortState::kActive) {
    check(fabric::trace(built, a, built[b].lid(), std::nullopt).end == b, "there is a route again");
  }
  return 0;
}

}  // namespace verbatim::fuzz
