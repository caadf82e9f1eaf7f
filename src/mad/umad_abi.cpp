#include "mad/umad_abi.h"

#include "driver/attributes.h"

namespace verbatim::mad {
namespace {

constexpr uint8_t kClassLimit = 0x50;
constexpr uint8_t kClassVersionLimit = 0x83;
/// The connection manager's.
constexpr MadClaim kReservedClaim{MadClass::kConnection, 2, {}, {1U << raw(MadMethod::kSend)}};

MadClaim claim_of(const ib_user_mad_reg_req2& request) {
  const MadHeader header{.mad_class = MadClass{request.mgmt_class}};
  require(request.mgmt_class < kClassLimit || header.is_subnet_management(), "no such class");
  require(request.mgmt_class_version < kClassVersionLimit, "no such class version");
  require(header.is_subnet_management() == (QpNumber{request.qpn} == kSubnetQp),
          "the class belongs on the other QP");
  require(request.rmpp_version == 0 || uses_rmpp(header.mad_class), "the class has no RMPP");
  require(request.oui <= kLow24Bits, "an OUI has 24 bits");
  require(request.oui != 0 || !has_oui(header.mad_class), "the class needs an OUI");
  const MadClaim claim{header.mad_class,
                       request.mgmt_class_version,
                       Oui{has_oui(header.mad_class) ? request.oui : 0},
                       {request.method_mask[0], request.method_mask[1]}};
  require(!claim.overlaps(kReservedClaim), "the connection manager has this method");
  return claim;
}

}  // namespace

ib_user_mad_reg_req2 widen(const ib_user_mad_reg_req& request) {
  ib_user_mad_reg_req2 wide{.qpn = request.qpn,
                            .mgmt_class = request.mgmt_class,
                            .mgmt_class_version = request.mgmt_class_version,
                            .oui = std::bit_cast<Big<uint32_t, 3>>(request.oui),
                            .rmpp_version = request.rmpp_version};
  std::memcpy(wide.method_mask, request.method_mask, sizeof wide.method_mask);
  return wide;
}

Client::Options client_options(const ib_user_mad_reg_req2& request, LinkLayer link) {
  Client::Options options{QpNumber{request.qpn}};
  const bool own_rmpp = (request.flags & IB_USER_MAD_USER_RMPP) != 0;
  require(options.qp == kSubnetQp || options.qp == kGeneralQp, "MADs use QP0 and QP1");
  require(request.rmpp_version <= RmppHeader::kVersion, "no such version of RMPP");
  require(request.mgmt_class != 0 || !own_rmpp, "a client's own RMPP needs a class");
  if (request.mgmt_class != 0) options.claim = claim_of(request);
  require(options.qp == kGeneralQp || link != LinkLayer::kRoce, "RoCE has no QP0", EPROTONOSUPPORT);
  if (request.rmpp_version != 0 && !own_rmpp) options.rmpp = Rmpp::kAutomatic;
  return options;
}

MadAddress destination_of(const ib_user_mad_hdr& header, const driver::Driver& driver) {
  // Path bits beyond the LMC do not travel, so they must not keep a response from matching.
  const uint16_t lid_mask = driver.memory().subnet.port_of(driver.host_id()).lid_mask();
  MadAddress peer{.lid = Lid{be16toh(header.lid)},
                  .qp = QpNumber{be32toh(header.qpn) & kLow24Bits},
                  .qkey = QKey{be32toh(header.qkey)},
                  .pkey_index = header.pkey_index,
                  .path_bits = static_cast<uint8_t>(header.path_bits & lid_mask),
                  .service_level = static_cast<uint8_t>(header.sl & 0xf),
                  .global = header.grh_present != 0};
  require(peer.global || driver.link() != LinkLayer::kRoce, "a RoCE address needs a GRH");
  if (peer.global) {
    peer.header = {Gid::from(driver::gid_entry(driver, limits::kPort, header.gid_index).gid),
                   std::bit_cast<Gid>(header.gid), be32toh(header.flow_label), header.traffic_class,
                   header.hop_limit};
  }
  return peer;
}

ib_user_mad_hdr header_for(const MadAddress& peer, const driver::Driver& driver) {
  ib_user_mad_hdr header{.qpn = htobe32(raw(peer.qp)),
                         .lid = htobe16(raw(peer.lid)),
                         .sl = peer.service_level,
                         .path_bits = peer.path_bits,
                         .grh_present = peer.global,
                         .pkey_index = peer.pkey_index};
  if (peer.global) {
    header.gid_index = driver.host().index_of(peer.header.source).value_or(0);
    header.hop_limit = peer.header.hop_limit;
    header.traffic_class = peer.header.traffic_class;
    header.flow_label = htobe32(peer.header.flow_label);
    std::ranges::copy(peer.header.destination.bytes, header.gid);
  }
  return header;
}

}  // namespace verbatim::mad
