#include "subnet/agents.h"
#include "subnet/attributes.h"

namespace verbatim::subnet {
namespace {

using fabric::Port;
using fabric::PortId;

/// One Get or Set. Each attribute's function applies a Set and then writes the present value.
class ManagementAgent {
 public:
  ManagementAgent(const Visit& visit, Smp& smp)
      : visit_(visit),
        subnet_(visit.subnet),
        node_(visit.node()),
        smp_(smp),
        modifier_(smp.header.modifier),
        sets_(smp.header.method == MadMethod::kSet) {}

  /// The M_Key's lease never runs out.
  bool admits() {
    PortInfo& own = subnet_[subnet_.end_port(visit_.entry)].info;
    knows_key_ = own.key == 0 || own.key == smp_.key;
    if (knows_key_ || (!sets_ && own.key_protection < 2)) return true;
    own.key_violations = std::min(own.key_violations + 1, UINT16_MAX);
    return false;
  }

  AgentStatus answer() {
    using enum SmpAttribute;
    if (smp_.header.class_version != 1) return AgentStatus::kBadVersion;
    if (!sets_ && smp_.header.method != MadMethod::kGet) return AgentStatus::kBadMethod;
    switch (SmpAttribute{smp_.header.attribute.get()}) {
      case kNodeDescription: return read_only(node_.description);
      case kNodeInfo: return read_only(node_info(subnet_, visit_.entry));
      case kSmInfo:
        if (subnet_.end_port(visit_.entry) != subnet_.manager) break;
        return read_only(manager_info(subnet_));
      case kGuidInfo:
        return modifier_ == 0 ? show(Big(subnet_[visit_.entry].guid)) : AgentStatus::kBadValue;
      case kPortInfo: return for_port(modifier_ & 0xff, &ManagementAgent::port_settings);
      case kMellanoxPortInfo: return for_port(modifier_ & 0xff, &ManagementAgent::fdr10);
      case kPKeyTable: return for_switch_port(modifier_ >> 16, &ManagementAgent::partitions);
      case kLaneMap: return for_switch_port(modifier_ & 0xff, &ManagementAgent::lane_map);
      case kLaneArbitration:
        return for_switch_port(modifier_ & 0xff, &ManagementAgent::arbitration);
      case kSwitchInfo: return for_switch(&ManagementAgent::switch_settings);
      case kLinearForwarding: return for_switch(&ManagementAgent::linear_table);
      case kMulticastForwarding: return for_switch(&ManagementAgent::multicast_table);
      default: break;
    }
    return AgentStatus::kBadAttribute;
  }

 private:
  using OfPort = AgentStatus (ManagementAgent::*)(PortId);

  template <class Attribute>
  AgentStatus show(const Attribute& attribute) {
    smp_.write(attribute);
    return AgentStatus::kSuccess;
  }
  template <class Attribute>
  AgentStatus read_only(const Attribute& attribute) {
    return sets_ ? AgentStatus::kBadAttribute : show(attribute);
  }
  AgentStatus for_port(uint32_t number, OfPort serve) {
    const std::optional<PortId> port = visit_.port(number);
    return port ? (this->*serve)(*port) : AgentStatus::kBadValue;
  }
  /// An adapter ignores the number.
  AgentStatus for_switch_port(uint32_t number, OfPort serve) {
    return for_port(node_.is_switch() ? number : 0, serve);
  }
  AgentStatus for_switch(AgentStatus (ManagementAgent::*serve)()) {
    return node_.is_switch() ? (this->*serve)() : AgentStatus::kBadAttribute;
  }

  void announce(PortId id, bool reregister = false, bool lids_changed = false) {
    subnet_.show_addresses(id);
    subnet_.routes_changed();
    const fabric::HostId host = subnet_[id].host;
    const bool needs_sweep = lids_changed && subnet_.manager != PortId{};
    if (needs_sweep || (host != fabric::kNoHost && subnet_[host].inhabited)) {
      visit_.ask_broker(fabric::PortChanged{host, reregister});
    }
  }

  AgentStatus port_settings(PortId id) {
    const bool accepted = !sets_ || set_port(id, smp_.read<PortInfo>());
    PortInfo info = port_info(subnet_, id, visit_.entry);
    if (!knows_key_ && info.key_protection != 0) info.key = 0;
    show(info);
    return accepted ? AgentStatus::kSuccess : AgentStatus::kBadValue;
  }

  bool set_port(PortId id, const PortInfo& given) {
    Port& port = subnet_[id];
    const bool addressed = subnet_.end_port(id) == id;
    if (addressed && raw(given.lid.get()) > kLastUnicastLid) return false;
    const bool lids_changed = addressed && (given.lid != port.lid() || given.lmc != port.info.lmc);
    if (addressed) {
      set_addresses(port, given);
    } else {
      port.info.enforces_inbound = given.enforces_inbound;
      port.info.enforces_outbound = given.enforces_outbound;
    }
    set_link_options(port.info, given);
    const bool moved = port.number == 0 || set_states(id, given);
    announce(id, given.reregister != 0, lids_changed);
    return moved;
  }

  void set_addresses(Port& port, const PortInfo& given) {
    PortInfo& info = port.info;
    info.key = given.key;
    info.key_lease = given.key_lease;
    info.key_protection = given.key_protection;
    info.key_violations = given.key_violations;
    info.gid_prefix = given.gid_prefix;
    info.lid = given.lid;
    info.lmc = given.lmc;
    info.manager_lid = given.manager_lid;
    info.manager_level = given.manager_level;
    info.subnet_timeout = given.subnet_timeout;
    if (port.host == fabric::kNoHost) return;
    if (given.pkey_violations == 0) subnet_[port.host].bad_pkeys = 0;
    if (given.qkey_violations == 0) subnet_[port.host].bad_qkeys = 0;
  }

  /// Zero leaves a field as it is. A link keeps its rate whatever is enabled.
  static void set_link_options(PortInfo& info, const PortInfo& given) {
    if (given.width_enabled != 0) info.width_enabled = given.width_enabled & info.width_supported;
    if (given.speed_enabled != 0) info.speed_enabled = given.speed_enabled & info.speed_supported;
    if (given.extended_enabled != 0) {
      info.extended_enabled = given.extended_enabled & info.extended_supported;
    }
    if (given.down_default != 0) info.down_default = given.down_default;
    if (given.neighbour_mtu != 0) {
      info.neighbour_mtu = std::min<uint8_t>(given.neighbour_mtu, info.mtu_capacity);
    }
    if (given.operational_lanes != 0) info.operational_lanes = given.operational_lanes;
    info.high_limit = given.high_limit;
    info.stall_limits = given.stall_limits;
    info.error_thresholds = given.error_thresholds;
  }

  bool set_states(PortId id, const PortInfo& given) {
    Port& port = subnet_[id];
    const PhysicalState physical = given.physical_state;
    const bool switched =
        physical == PhysicalState::kPolling || physical == PhysicalState::kDisabled;
    if (switched) port.disabled = physical == PhysicalState::kDisabled;
    if (switched || given.state == PortState::kDown) {
      subnet_.retrain(id);
      visit_.ask_broker(fabric::LinkChanged{id});
      return true;
    }
    if (given.state == PortState::kSame || given.state == port.state) return true;
    if (given.state != PortState::kArmed && given.state != PortState::kActive) return false;
    auto before = PortState(raw(given.state) - 1);
    return port.state.compare_exchange_strong(before, given.state);
  }

  /// The one speed that PortInfo cannot show: whether it is supported, enabled and active.
  AgentStatus fdr10(PortId id) {
    const uint32_t used = subnet_[id].rate.speed().name == "FDR10" ? 1 : 0;
    return show(std::array<Big<uint32_t>, 4>{0, used, used, used});
  }

  AgentStatus partitions(PortId id) {
    if ((modifier_ & 0xffff) != 0) return AgentStatus::kBadValue;
    if (sets_) {
      std::ranges::copy(smp_.read<PKeyBlock>(), subnet_[id].pkeys.begin());
      announce(id);
    }
    return show(pkey_block(subnet_[id]));
  }

  /// The two tables of virtual lanes are kept, but traffic takes no time and so ignores them.
  template <class Table>
  AgentStatus keep(Table& table) {
    if (sets_) table = smp_.read<Table>();
    return show(table);
  }

  AgentStatus lane_map(PortId exit) {
    const uint32_t entry = node_.is_switch() ? modifier_ >> 8 & 0xff : 0;
    if (entry > node_.port_count) return AgentStatus::kBadValue;
    const uint32_t place = entry * (node_.port_count + 1) + subnet_[exit].number;
    return keep(subnet_.lane_maps[node_.lane_map_base + place]);
  }

  AgentStatus arbitration(PortId id) {
    constexpr uint32_t kLowPriority = 1;
    constexpr uint32_t kHighPriority = 3;
    const uint32_t block = modifier_ >> 16;
    if (block != kLowPriority && block != kHighPriority) return AgentStatus::kBadValue;
    return keep(subnet_[id].arbitration[block / 2]);
  }

  AgentStatus switch_settings() {
    if (sets_) {
      const auto given = smp_.read<SwitchInfo>();
      if (raw(given.linear_top.get()) > kLastUnicastLid) return AgentStatus::kBadValue;
      node_.info.linear_top = given.linear_top;
      node_.info.default_ports = given.default_ports;
      node_.info.lifetime = given.lifetime;
      if (given.ports_changed != 0) node_.ports_changed = false;
      subnet_.routes_changed();
    }
    return show(switch_info(node_));
  }

  AgentStatus linear_table() {
    if (modifier_ >= fabric::Subnet::kLidBlocks) return AgentStatus::kBadValue;
    if (!sets_) return show(linear_block(subnet_, node_, modifier_));
    for (uint32_t i = 0; i < smp_.data.size(); ++i) {
      subnet_.set_exit(node_, Lid(modifier_ * smp_.data.size() + i), smp_.data[i]);
    }
    subnet_.routes_changed();
    return AgentStatus::kSuccess;
  }

  /// A block has 32 LIDs, each with a bit for 16 of the ports.
  AgentStatus multicast_table() {
    auto masks = smp_.read<std::array<Big<uint16_t>, 32>>();
    const uint32_t first_row = (modifier_ & 0x1ff) * masks.size();
    const uint32_t first_port = (modifier_ >> 28) * 16;
    if (first_row >= limits::kMulticastGroups || !node_.has_port(first_port)) {
      return AgentStatus::kBadValue;
    }
    for (uint32_t i = 0; i < masks.size(); ++i) {
      uint16_t mask = 0;
      for (uint32_t bit = 0; bit < 16 && node_.has_port(first_port + bit); ++bit) {
        const PortId port = node_.port(first_port + bit);
        if (sets_) subnet_.set_multicast_exit(first_row + i, port, (masks[i] >> bit & 1) != 0);
        if (subnet_.is_multicast_exit(first_row + i, port)) mask |= 1 << bit;
      }
      masks[i] = mask;
    }
    return show(masks);
  }

  const Visit& visit_;
  fabric::Subnet& subnet_;
  fabric::Node& node_;
  Smp& smp_;
  uint32_t modifier_;
  bool sets_;
  bool knows_key_ = false;
};

}  // namespace

bool answer_management(const Visit& visit, Smp& smp) {
  if (smp.header.method == MadMethod::kTrapRepress) {
    visit.subnet[visit.subnet.end_port(visit.entry)].trap_unanswered = false;
  }
  if (smp.header.is_response() || smp.header.method == MadMethod::kTrap) return false;
  ManagementAgent agent(visit, smp);
  if (!agent.admits()) return false;
  smp.header.status = raw(agent.answer());
  smp.header.method = MadMethod::kGetResponse;
  return true;
}

}  // namespace verbatim::subnet
