#include "subnet/topology.h"

#include <gtest/gtest.h>

#include "os/error.h"

namespace verbatim::topology_test {

using subnet::parse_topology;
using subnet::Topology;

const std::string kPlain = R"(#
# Topology file: generated on Mon Jan  4 11:57:13 2027
#

vendid=0x2c9
devid=0xcb20
sysimgguid=0xa0
switchguid=0xa1(a2)
Switch	8 "S-00a1"		# "rack "3" #2" enhanced port 0 lid 6 lmc 0
[5]	"H-00b1"[2](b3) 		# "n1 HCA-1" lid 8 4xFDR10

vendid=0x2c9
devid=0x1003
sysimgguid=0xb0
caguid=0xb1
Ca	2 "H-00b1"		# "n1 HCA-1"
[2](b3) 	"S-00a1"[5]		# lid 8 lmc 2 "rack "3" #2" lid 6 4xFDR10
)";

std::string replaced(std::string text, std::string_view from, std::string_view to) {
  EXPECT_NE(text.find(from), std::string::npos) << from;
  for (size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size()) {
    text.replace(at, from.size(), to);
  }
  return text;
}

std::string refusal_of(const std::string& text) {
  try {
    parse_topology(text);
  } catch (const Error& error) {
    return error.what();
  }
  return "accepted";
}

void expect_plain(const std::string& text) {
  SCOPED_TRACE(text);
  const Topology topology = parse_topology(text);
  ASSERT_EQ(topology.nodes.size(), 2);
  const auto facts = [](const fabric::NodeIdentity& node) {
    return std::tuple(node.type, node.port_count, node.enhanced_port0, node.vendor_id,
                      node.device_id, raw(node.guid), raw(node.system_guid), node.name());
  };
  const auto& [edge, edge_ports] = topology.nodes[0];
  const auto& [adapter, adapter_ports] = topology.nodes[1];
  EXPECT_EQ(facts(edge),
            std::tuple(NodeType::kSwitch, 8, true, 0x2c9U, 0xcb20, 0xa1U, 0xa0U, "rack \"3\" #2"));
  EXPECT_EQ(facts(adapter),
            std::tuple(NodeType::kAdapter, 2, false, 0x2c9U, 0x1003, 0xb1U, 0xb0U, "n1 HCA-1"));
  const LinkRate fdr10{2, 3};
  EXPECT_TRUE(edge_ports[0] == Topology::Port({Guid{0xa2}, Lid{6}, 0, 0, 0, k4xEdr}));
  EXPECT_TRUE(edge_ports[5] == Topology::Port({Guid{0xa2}, Lid{}, 0, 2, 1, fdr10}));
  EXPECT_TRUE(adapter_ports[2] == Topology::Port({Guid{0xb3}, Lid{8}, 2, 5, 0, fdr10}));
  EXPECT_EQ(adapter_ports[1].peer_port, 0);
}

TEST(Topology, LoadsTheSameHoweverItWasSaved) {
  expect_plain(kPlain);
  expect_plain(replaced(kPlain, "\n", "\r\n"));
  expect_plain(replaced(kPlain, "\t", "    "));
  expect_plain(replaced(kPlain, "\n", " \t\n  "));
  expect_plain(replaced(kPlain, "\n\n", "\n"));
  expect_plain(replaced(kPlain, "\n", "\n# Ca 1 \"gone\"\n\n"));
  expect_plain(replaced(kPlain, "\n", " # moved in May\n"));
  expect_plain("\xef\xbb\xbf" + kPlain.substr(0, kPlain.size() - 1));
  expect_plain(replaced(kPlain, "[5]\t\"H", "#"));
}

TEST(Topology, LoadsTheSameFromTheFullAndGroupedForms) {
  expect_plain(replaced(kPlain, "FDR10", "FDR10 s=4 w=2 v=4"));
  std::string grouped = replaced(kPlain, "[5]", "[5][ext 11]");
  grouped = replaced(grouped, "0xa0", "0xa0\t\t# Chassis 1 (a)");
  grouped = replaced(grouped, "(a2)", "(a2)\t# ISR9288 Line 1 Chip 2");
  grouped = replaced(grouped, "\n\nvendid", "\nChassis 1 (guid 0xa0)\nHostname: a\n\nvendid");
  expect_plain(grouped + "\nNon-Chassis Nodes\n");
}

/// The rate of a cable whose two lines end in these ways, or the refusal.
std::string rate_with(const std::string& one, const std::string& other = "",
                      const std::string& heading = "") {
  const std::string text =
      heading + "Ca 1 \"a\"\n[1] \"b\"[1] " + one + "\nCa 1 \"b\"\n[1] \"a\"[1]\t" + other;
  if (std::string refusal = refusal_of(text); refusal != "accepted") return refusal;
  const Topology topology = parse_topology(text);
  const LinkRate rate = topology.nodes[0].ports[1].rate;
  EXPECT_TRUE(topology.nodes[1].ports[1].rate == rate);
  return std::to_string(rate.width().lanes) + "x" + std::string(rate.speed().name);
}

TEST(Topology, FindsARateAmongOtherWordsInAnyCase) {
  for (const char* remark : {"# 4xHDR, new cable", "# 4XHDR", "#4xhdr", "# new (4xHDR)", "# 4xHDR.",
                             "# new,4xHdr/200G", R"(# 4xHDR "new")", R"(# "sw-4xQDR" 4xHDR)"}) {
    EXPECT_EQ(rate_with(remark), "4xHDR") << remark;
  }
  EXPECT_EQ(rate_with("# 2xadrian 0xDR 4x"), "4xEDR");
  EXPECT_EQ(rate_with("# 3xhdr,"), R"(2: "3xhdr" is not a link's width and speed)");
}

TEST(Topology, RunsALinkAtTheBestThatIbsimsOptionsEnableAtBothEnds) {
  EXPECT_EQ(rate_with("w=12"), "12xEDR");
  EXPECT_EQ(rate_with("", "w=1 s=3 # old"), "1xDDR");
  EXPECT_EQ(rate_with("w=0x11 s=4 e=7 v=4\r"), "2xHDR");
  EXPECT_EQ(rate_with("w=11 e=15", "w=3 e=9"), "4xNDR");
  EXPECT_EQ(rate_with("e=1", "e=2"), "4xQDR");
  EXPECT_EQ(rate_with("s=0"), "4xQDR");
  EXPECT_EQ(rate_with("# 4xFDR10", "w=1"), "4xFDR10");
  EXPECT_EQ(rate_with("", "s=1", "width=8\nspeed=7\nextspeed=0\n"), "12xSDR");
  EXPECT_EQ(rate_with("w=1", "w=2"), "2: the two ends of the cable enable no width in common");
  EXPECT_EQ(rate_with("s=1", "s=2"), "2: the two ends of the cable enable no speed in common");
  EXPECT_EQ(rate_with("w=32"), "2: a mask of widths must be from 1 to 31");
  EXPECT_EQ(rate_with("q=1"), R"(2: "q=1" is left over)");
}

TEST(Topology, SaysWhereAndWhyItIsBroken) {
  const std::vector<std::array<std::string_view, 3>> cases{
      {"Switch", "Swatch", R"(9: "Swatch" starts no line)"},
      {"\t8 ", "\t255 ", "9: the number of ports must be from 1 to 254"},
      {"\t8 ", "\t", "9: expected the number of ports"},
      {"\t8 ", "\t4 ", R"(10: "S-00a1" has no port 5)"},
      {"devid=0x1003", "devid=0x10003", "13: a device id must be"},
      {"caguid=0xb1", "caguid=0xa1", "16: this node GUID is used on line 9 too"},
      {"caguid=0xb1", "caguid=0xb1g", R"x(15: "g" is left over)x"},
      {"caguid", "guid", R"(15: "guid" is not a setting)"},
      {"(b3)", "(a2)", "16: this node's port GUID is used on line 9 too"},
      {"2 \"H-00b1\"", "2 \"H-00b2\"", R"(10: no node is named "H-00b1")"},
      {"2 \"H-00b1\"", "2 \"S-00a1\"", R"(16: "S-00a1" is described on line 9 already)"},
      {"\"S-00a1\"[5]", "\"S-00a1\"[6]", R"(17: "H-00b1"[2] is cabled to "S-00a1"[5] already)"},
      {"\"S-00a1\"[5]", "\"S-00a1\"[5", R"(17: expected "]")"},
      {"\"S-00a1\"[5]", "\"H-00b1\"[2]", "17: a port cannot be cabled to itself"},
      {"[5]\t\"H", "[5] \"H-00b1\"[1]\n[5]\t\"H", "11: port 5 is listed twice"},
      {"lid 6 lmc", "lid 9 lmc", "17: LID 9 is used on line 9 too"},
      {"lid 6 lmc", "lid 49152 lmc", "9: LID 49152 is past the unicast LIDs"},
      {"lmc 2", "lmc 4", "17: LID 8 cannot have LMC 4"},
      {"4xFDR10", "3xFDR", R"(10: "3xFDR" is not a link's width and speed)"},
      {"Switch", "#", "10: a port comes before any"},
  };
  for (const auto& [from, to, expected] : cases) {
    EXPECT_EQ(refusal_of(replaced(kPlain, from, to)).substr(0, expected.size()), expected);
  }
  EXPECT_EQ(refusal_of(""), "1: the file describes no node");
}

TEST(Topology, StopsAtTheFirstNodePastTheLidSpace) {
  std::string text;
  for (int node = 0; node < kLastUnicastLid; ++node) {
    text += "Ca 1 \"" + std::to_string(node) + "\"\n";
  }
  EXPECT_EQ(refusal_of(text), "accepted");
  EXPECT_EQ(refusal_of(text + "Ca 1 \"more\"\nnever read"),
            "49152: the nodes so far need more than the 49151 unicast LIDs of a subnet");
}

}  // namespace verbatim::topology_test
