#include "fabric/route.h"
#include "fuzz/fuzz.h"
#include "subnet/builder.h"
#include "subnet/manager.h"

namespace verbatim::fuzz {

std::vector<std::string> seeds() {
  return {"Ca 1 \"a\"\n[1] \"b\"[1]\nHca 2 \"b\"\n",
          "Switch 3 \"s\"\n[1] \"t\"[1]\n[2] \"t\"[2]\n[3] \"r\"[1]\nSwitch 4 \"t\"\n[3] \"t\"[4]\n"
          "Rt 1 \"r\"\n",
          "Chassis 1 (guid 0x8)\r\nvendid=0x2c9\r\ndevid=0x1\r\nsysimgguid=0x8\t# Chassis 1\r\n"
          "switchguid=0x9(9)\r\nSwitch\t8 \"S-9\"\t# \"a \"b\"\" enhanced port 0 lid 3 lmc 0\r\n"
          "[2][ext 7]\t\"H-5\"[1](6) \t# \"n 1\" lid 8 4xFDR10 s=4 w=2 v=4\r\n\r\ncaguid=0x5\r\n"
          "Ca\t2 \"H-5\"\t# \"n 1\"\r\n[1](6) \t\"S-9\"[2][ext 7]\t# lid 8 lmc 2 \"a\" lid 3 "
          "12xQDR\r\n"};
}

/// A refusal names a line that there is. Whatever is accepted can be built, and the manager then
/// gives each port a LID of its own and a route to its neighbour.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view text(reinterpret_cast<const char*>(data), size);
  subnet::Topology topology;
  try {
    topology = subnet::parse_topology(text);
  } catch (const Error& error) {
    const long line = std::atol(error.what());
    check(error.code() == subnet::kBrokenTopology, "the error is the parser's");
    check(line >= 1 && line <= std::ranges::count(text, '\n') + 1, "the line is in the file");
    return 0;
  }
  const os::Mapping memory = os::Mapping::zeros(sizeof(fabric::Subnet));
  auto& built = *memory.as<fabric::Subnet>();
  subnet::build(built, topology);
  const subnet::Manager manager(built, Lid{1}, {});
  built.for_each_end_port([&](fabric::PortId id) {
    const fabric::PortId peer = built[id].peer;
    if (peer == fabric::PortId{}) return;
    check(built[peer].peer == id, "a cable has two ends");
    const fabric::PortId other = built.end_port(peer);
    check(fabric::trace(built, id, built[other].lid(), kDefaultPKey).end == other &&
              fabric::trace(built, other, built[id].lid(), kDefaultPKey).end == id,
          "neighbours reach each other");
  });
  return 0;
}

}  // namespace verbatim::fuzz
