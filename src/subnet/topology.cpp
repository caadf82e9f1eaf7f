#include "subnet/topology.h"

#include <bit>
#include <string>
#include <unordered_map>

#include "fabric/identity.h"
#include "fabric/subnet.h"
#include "subnet/scanner.h"

namespace verbatim::subnet {
namespace {

using fabric::Subnet;
using std::to_string;

constexpr uint32_t kMaxPortNumber = 254;
/// SDR, DDR and QDR.
constexpr uint8_t kAllPlainSpeeds = 7;

std::string in_quotes(std::string_view text) {
  constexpr size_t kLongest = 40;
  std::string shown(text.substr(0, kLongest));
  std::replace_if(
      shown.begin(), shown.end(), [](char c) { return c < ' ' || c > '~'; }, '?');
  return '"' + shown + (text.size() > kLongest ? "...\"" : "\"");
}

/// What ibnetdiscover puts after a '#': [lid L lmc M] ["description"] [... lid L lmc M] [4xEDR].
/// People write there too, so whatever does not fit is passed over.
struct Remark {
  explicit Remark(std::string_view text) {
    const size_t open = text.find('"');
    before = after = text;
    if (open == std::string_view::npos) return;
    // A description may have quotes of its own, which nothing escapes.
    size_t close = text.find('"', open + 1);
    while (close != std::string_view::npos && !may_follow_description(text.substr(close + 1))) {
      close = text.find('"', close + 1);
    }
    if (close == std::string_view::npos) return;
    before = text.substr(0, open);
    description = text.substr(open + 1, close - open - 1);
    after = text.substr(close + 1);
  }

  static bool may_follow_description(std::string_view text) {
    const std::string_view next = Scanner(text).word();
    return next.empty() || next == "#" || next == "lid" || next == "base" || next == "enhanced" ||
           next == "(scp)";
  }

  static std::optional<uint64_t> value_of(std::string_view name, std::string_view text) {
    for (Scanner words(text); !words.rest().empty();) {
      if (words.word() == name) return words.number();
    }
    return std::nullopt;
  }

  std::string_view before;
  std::optional<std::string_view> description;
  std::string_view after;
};

/// What ibsim's options enable at one end of a cable, as the masks of PortInfo.
struct Enabled {
  using Mask = std::optional<uint8_t>;

  Enabled operator&(const Enabled& other) const {
    const auto both = [](Mask a, Mask b) {
      return a || b ? Mask(a.value_or(UINT8_MAX) & b.value_or(UINT8_MAX)) : std::nullopt;
    };
    return {both(widths, other.widths), both(speeds, other.speeds), both(extended, other.extended)};
  }

  Mask widths;
  Mask speeds;
  Mask extended;
};

class TopologyParser {
 public:
  Topology parse(std::string_view text) {
    if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
    while (!text.empty()) {
      const std::string_view line = text.substr(0, text.find('\n'));
      text.remove_prefix(std::min(line.size() + 1, text.size()));
      ++line_;
      parse_line(Scanner(line));
    }
    line_ = std::max(line_, 1U);
    if (topology_.nodes.empty()) refuse("the file describes no node");
    for (const Cable& cable : cables_) connect(cable);
    for (size_t node = 0; node < topology_.nodes.size(); ++node) complete(node);
    return std::move(topology_);
  }

 private:
  struct Cable {
    uint32_t line;
    uint32_t node;
    uint8_t port;
    uint8_t peer_port;
    std::string_view peer;
    Guid peer_guid;
    Enabled enabled;
    std::optional<LinkRate> rate;
  };
  struct Source {
    std::string_view name;
    uint32_t line;
    /// For each port that has a line, its place in cables_.
    std::vector<std::optional<uint32_t>> listed;
  };

  [[noreturn]] void refuse(const std::string& cause) const {
    fail(kBrokenTopology, to_string(line_) + ": " + cause);
  }

  void parse_line(Scanner line) {
    if (line.rest().empty() || line.take("#")) return;
    if (line.take("[")) return parse_port(line);
    const std::string_view word = line.word("=");
    if (line.take("=")) return parse_setting(word, line);
    if (word == "Switch") return parse_node(NodeType::kSwitch, line);
    if (word == "Ca" || word == "Hca") return parse_node(NodeType::kAdapter, line);
    if (word == "Rt") return parse_node(NodeType::kRouter, line);
    // The headings of the grouped form.
    if (word == "Chassis" || word == "Non-Chassis" || word == "Hostname:") return;
    refuse(in_quotes(word) + " starts no line of a topology; expected Switch, Ca, Rt or [port]");
  }

  uint64_t number(Scanner& line, int base, uint64_t least, uint64_t most, const std::string& what) {
    const std::optional<uint64_t> value = line.number(base);
    if (!value) refuse("expected " + what + ", found " + in_quotes(line.rest()));
    if (*value < least || *value > most) {
      refuse(what + " must be from " + to_string(least) + " to " + to_string(most));
    }
    return *value;
  }

  void expect(Scanner& line, std::string_view literal) {
    if (line.take(literal)) return;
    refuse("expected " + in_quotes(literal) + ", found " + in_quotes(line.rest()));
  }

  std::string_view name(Scanner& line) {
    const std::optional<std::string_view> found = line.quoted();
    if (!found) refuse("expected a node's name in quotes, found " + in_quotes(line.rest()));
    return *found;
  }

  Guid optional_guid(Scanner& line) {
    if (!line.take("(")) return {};
    const Guid guid{number(line, 16, 0, UINT64_MAX, "a GUID")};
    expect(line, ")");
    return guid;
  }

  std::string_view comment(Scanner& line) {
    if (!line.rest().empty() && !line.take("#")) refuse(in_quotes(line.rest()) + " is left over");
    return line.rest();
  }

  void parse_setting(std::string_view key, Scanner line) {
    if (key == "vendid") {
      next_.vendor_id = number(line, 16, 0, kLow24Bits, "a vendor id");
    } else if (key == "devid") {
      next_.device_id = number(line, 16, 0, UINT16_MAX, "a device id");
    } else if (key == "sysimgguid") {
      next_.system_guid = Guid{number(line, 16, 0, UINT64_MAX, "a GUID")};
    } else if (key == "switchguid" || key == "caguid" || key == "hcaguid" || key == "rtguid") {
      next_.guid = Guid{number(line, 16, 0, UINT64_MAX, "a GUID")};
      next_port_guid_ = optional_guid(line);
    } else if (key == "width" || key == "speed" || key == "extspeed") {
      parse_mask(key[0], line, enabled_);
    } else {
      refuse(in_quotes(key) + " is not a setting of a node");
    }
    comment(line);
  }

  void parse_mask(char option, Scanner& line, Enabled& enabled) {
    const int base = line.rest().starts_with("0x") ? 16 : 10;
    if (option == 'w') enabled.widths = number(line, base, 1, 31, "a mask of widths");
    if (option == 's') enabled.speeds = number(line, base, 0, kAllPlainSpeeds, "a mask of speeds");
    if (option == 'e') enabled.extended = number(line, base, 0, 15, "a mask of extended speeds");
    if (option == 'v') number(line, base, 0, 15, "a code for virtual lanes");
    // A port that runs at an extended speed may show no other.
    if (enabled.speeds == 0) enabled.speeds = kAllPlainSpeeds;
  }

  Enabled parse_options(Scanner& line) {
    Enabled enabled = enabled_;
    while (line.rest().find_first_of("wsev") == 0 && line.rest().find('=') == 1) {
      const char option = line.word("=")[0];
      expect(line, "=");
      parse_mask(option, line, enabled);
    }
    return enabled;
  }

  void parse_node(NodeType type, Scanner line) {
    fabric::NodeIdentity identity = std::exchange(next_, kUnnamed);
    identity.type = type;
    identity.port_count = number(line, 10, 1, kMaxPortNumber, "the number of ports");
    const std::string_view id = name(line);
    const uint32_t index = topology_.nodes.size();
    if (const auto [other, fresh] = by_name_.emplace(id, index); !fresh) {
      refuse(in_quotes(id) + " is described on line " + to_string(sources_[other->second].line) +
             " already");
    }
    make_room_for(identity);
    if (identity.guid == Guid{}) identity.guid = Guid{fabric::kGuidBase + ((index + 1) << 8)};
    if (identity.system_guid == Guid{}) identity.system_guid = identity.guid;
    claim(node_guids_, identity.guid, "node");

    const Remark remark(comment(line));
    (remark.before.empty() ? remark.description.value_or(id) : id)
        .copy(identity.description.data(), identity.description.size());
    identity.enhanced_port0 = identity.is_switch() && Scanner(remark.after).take("enhanced");
    topology_.nodes.push_back({identity, {identity.port_count + 1U, {.rate = k4xEdr}}});
    sources_.push_back({id, line_, decltype(Source::listed)(identity.port_count + 1)});
    const Guid port_guid = std::exchange(next_port_guid_, {});
    if (!identity.is_switch()) return;
    Topology::Port& own = topology_.nodes.back().ports[0];
    own.guid = port_guid;
    take_lids(own, remark.after);
  }

  void make_room_for(const fabric::NodeIdentity& node) {
    need_lids(1);
    const uint32_t ports = node.port_count + 1;
    ports_ += ports;
    lane_maps_ += node.is_switch() ? ports * ports : ports;
    if (node.is_switch() && ++switches_ > Subnet::kMaxSwitches) {
      refuse("a fabric holds at most " + to_string(Subnet::kMaxSwitches) + " switches");
    }
    if (ports_ >= Subnet::kMaxPorts || lane_maps_ > Subnet::kMaxLaneMaps) {
      refuse("the nodes so far have more ports than a fabric holds");
    }
  }

  void need_lids(uint32_t count) {
    lids_needed_ += count;
    if (lids_needed_ <= kLastUnicastLid) return;
    refuse("the nodes so far need more than the " + to_string(kLastUnicastLid) +
           " unicast LIDs of a subnet");
  }

  void claim(std::unordered_map<Guid, uint32_t>& lines, Guid guid, const std::string& kind) {
    const auto [other, fresh] = lines.emplace(guid, line_);
    if (fresh) return;
    refuse("this " + kind + " GUID is used on line " + to_string(other->second) + " too");
  }

  void take_lids(Topology::Port& port, std::string_view remark) {
    const uint64_t lid = Remark::value_of("lid", remark).value_or(0);
    const uint64_t lmc = Remark::value_of("lmc", remark).value_or(0);
    // Some adapters show the permissive LID until a manager has been.
    if (lid == 0 || lid == raw(kPermissiveLid)) return;
    if (lid > kLastUnicastLid) refuse("LID " + to_string(lid) + " is past the unicast LIDs");
    if (lmc > 7 || lid % (1U << lmc) != 0) {
      refuse("LID " + to_string(lid) + " cannot have LMC " + to_string(lmc));
    }
    need_lids((1U << lmc) - 1);
    for (uint64_t each = lid; each < lid + (1U << lmc); ++each) {
      if (const uint32_t other = std::exchange(lid_lines_[each], line_)) {
        refuse("LID " + to_string(each) + " is used on line " + to_string(other) + " too");
      }
    }
    port.lid = Lid(lid);
    port.lmc = lmc;
  }

  /// After the "[". The grouped form adds the number on the chassis.
  uint8_t port_number(Scanner& line) {
    const uint8_t port = number(line, 10, 1, kMaxPortNumber, "a port number");
    expect(line, "]");
    if (line.take("[ext")) {
      number(line, 10, 0, UINT16_MAX, "an external port number");
      expect(line, "]");
    }
    return port;
  }

  void parse_port(Scanner line) {
    if (topology_.nodes.empty()) refuse("a port comes before any Switch, Ca or Rt line");
    Topology::Node& node = topology_.nodes.back();
    Cable cable{line_, uint32_t(topology_.nodes.size() - 1), port_number(line)};
    check_port_number(cable.node, cable.port);
    if (sources_.back().listed[cable.port]) {
      refuse("port " + to_string(cable.port) + " is listed twice");
    }
    sources_.back().listed[cable.port] = cables_.size();
    Topology::Port& port = node.ports[cable.port];
    port.guid = optional_guid(line);
    cable.peer = name(line);
    expect(line, "[");
    cable.peer_port = port_number(line);
    cable.peer_guid = optional_guid(line);
    cable.enabled = parse_options(line);
    const Remark remark(comment(line));
    if (!node.identity.is_switch()) take_lids(port, remark.before);
    cable.rate = rate_in(remark.after);
    if (!cable.rate) cable.rate = rate_in(remark.before);
    cables_.push_back(cable);
  }

  /// The first word like 4xHDR, in any case and with any punctuation.
  std::optional<LinkRate> rate_in(std::string_view remark) {
    constexpr std::string_view kMarks = ",;:()[]#";
    const auto is_letter_or_digit = [](unsigned char c) { return std::isalnum(c) != 0; };
    for (Scanner words(remark); !words.rest().empty();) {
      const std::string_view word = words.word(kMarks);
      if (word.empty()) words.take(words.rest().substr(0, 1));
      std::string capitals(word.begin(), std::ranges::find_if_not(word, is_letter_or_digit));
      for (char& c : capitals) c = char(std::toupper(static_cast<unsigned char>(c)));
      Scanner parts(capitals);
      const std::optional<uint64_t> lanes = parts.number();
      if (!lanes || !parts.take("X") || parts.rest().find("DR") != 1) continue;
      if (parts.rest().find_first_not_of("0123456789", 3) != std::string_view::npos) continue;
      // PortInfo as we answer it has no field for XDR.
      const std::string_view speed_name = parts.rest() == "XDR" ? "NDR" : parts.rest();
      const auto* width = std::ranges::find(kLinkWidths, *lanes, &LinkWidth::lanes);
      const auto* speed = std::ranges::find(kLinkSpeeds, speed_name, &LinkSpeed::name);
      if (width == kLinkWidths.end() || speed == kLinkSpeeds.end()) {
        refuse(in_quotes(word) + " is not a link's width and speed");
      }
      return LinkRate{uint8_t(width - kLinkWidths.begin()), uint8_t(speed - kLinkSpeeds.begin())};
    }
    return std::nullopt;
  }

  /// The best that both ends enable. Where neither says, it is as for 4xEDR.
  LinkRate negotiate(const Enabled& enabled) const {
    if (enabled.widths == 0 || enabled.speeds == 0) {
      refuse(std::string("the two ends of the cable enable no ") +
             (enabled.widths == 0 ? "width" : "speed") + " in common");
    }
    LinkRate rate = k4xEdr;
    for (size_t index = 0; index < kLinkWidths.size(); ++index) {
      if ((enabled.widths.value_or(0) & kLinkWidths[index].code) != 0) rate.width_index = index;
    }
    if (!enabled.speeds && !enabled.extended) return rate;
    const uint8_t extended = std::bit_floor(enabled.extended.value_or(0));
    const uint8_t plain = std::bit_floor(enabled.speeds.value_or(kAllPlainSpeeds));
    const auto* speed = extended != 0
                            ? std::ranges::find(kLinkSpeeds, extended, &LinkSpeed::extended_code)
                            : std::ranges::find(kLinkSpeeds, plain, &LinkSpeed::code);
    rate.speed_index = speed - kLinkSpeeds.begin();
    return rate;
  }

  void check_port_number(uint32_t node, uint8_t port) const {
    if (topology_.nodes[node].identity.has_port(port)) return;
    refuse(in_quotes(sources_[node].name) + " has no port " + to_string(port));
  }

  /// A cable may be listed at one end or at both.
  void connect(const Cable& cable) {
    line_ = cable.line;
    const auto peer = by_name_.find(cable.peer);
    if (peer == by_name_.end()) refuse("no node is named " + in_quotes(cable.peer));
    check_port_number(peer->second, cable.peer_port);
    if (peer->second == cable.node && cable.peer_port == cable.port) {
      refuse("a port cannot be cabled to itself");
    }
    Topology::Port& near = plug(cable.node, cable.port, peer->second, cable.peer_port);
    Topology::Port& far = plug(peer->second, cable.peer_port, cable.node, cable.port);
    const std::optional<uint32_t> listed = sources_[peer->second].listed[cable.peer_port];
    const Cable& other = listed ? cables_[*listed] : cable;
    const std::optional<LinkRate> noted = cable.rate ? cable.rate : other.rate;
    near.rate = far.rate = noted ? *noted : negotiate(cable.enabled & other.enabled);
    if (far.guid == Guid{}) far.guid = cable.peer_guid;
  }

  Topology::Port& plug(uint32_t node, uint8_t number, uint32_t peer, uint8_t peer_port) {
    Topology::Port& port = topology_.nodes[node].ports[number];
    if (port.peer_port != 0 && (port.peer_node != peer || port.peer_port != peer_port)) {
      refuse(in_quotes(sources_[node].name) + "[" + to_string(number) + "] is cabled to " +
             in_quotes(sources_[port.peer_node].name) + "[" + to_string(port.peer_port) +
             "] already");
    }
    port.peer_node = peer;
    port.peer_port = peer_port;
    return port;
  }

  /// Gives each port a GUID, and counts the LIDs of an adapter's further ports.
  void complete(size_t index) {
    line_ = sources_[index].line;
    auto& [identity, ports] = topology_.nodes[index];
    uint32_t end_ports = 0;
    for (size_t number = identity.first_port(); number < ports.size(); ++number) {
      Guid& guid = ports[number].guid;
      if (identity.is_switch() && number > 0) {
        guid = ports[0].guid;
        continue;
      }
      if (guid == Guid{}) guid = Guid{raw(identity.guid) + number};
      if (number != 0 && ports[number].peer_port == 0) continue;
      claim(port_guids_, guid, "node's port");
      if (++end_ports > 1) need_lids(1);
    }
  }

  static constexpr fabric::NodeIdentity kUnnamed{.device_id = fabric::kPartId,
                                                 .vendor_id = fabric::kVendorId};

  Topology topology_;
  std::vector<Source> sources_;
  std::vector<Cable> cables_;
  std::unordered_map<std::string_view, uint32_t> by_name_;
  std::unordered_map<Guid, uint32_t> node_guids_;
  std::unordered_map<Guid, uint32_t> port_guids_;
  std::unordered_map<uint64_t, uint32_t> lid_lines_;
  /// What the lines before a node's own have said of it.
  fabric::NodeIdentity next_ = kUnnamed;
  Guid next_port_guid_{};
  /// For the ports that follow, unless their own options say otherwise.
  Enabled enabled_;
  uint32_t line_ = 0;
  uint32_t lids_needed_ = 0;
  uint32_t switches_ = 0;
  uint32_t ports_ = 0;
  uint32_t lane_maps_ = 0;
};

}  // namespace

Topology parse_topology(std::string_view text) { return TopologyParser().parse(text); }

}  // namespace verbatim::subnet
