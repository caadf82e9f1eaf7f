#pragma once

#include <algorithm>

#include "ib/mad_claim.h"

/// The packets of RMPP, the protocol that carries a MAD of more than one packet.
namespace verbatim::mad {

enum class RmppType : uint8_t { kData = 1, kAck, kStop, kAbort };

enum class RmppStatus : uint8_t {
  kNormal = 0,
  kResourcesExhausted = 1,  ///< A STOP's only status. The rest are an ABORT's.
  kTotalTimeTooLong = 118,
  kBadLength,
  kBadSegment,
  kBadType,
  kWindowTooSmall,
  kSegmentTooBig,
  kBadStatus,
  kUnsupportedVersion,
  kTooManyRetries,
  kUnspecified,
};

/// It follows the MAD header in the classes that use RMPP.
struct RmppHeader {
  static constexpr uint8_t kVersion = 1;
  static constexpr uint8_t kActive = 1;
  static constexpr uint8_t kFirst = 2;
  static constexpr uint8_t kLast = 4;

  uint8_t version = kVersion;
  RmppType type = RmppType::kData;
  uint8_t time_and_flags = kActive;
  RmppStatus status = RmppStatus::kNormal;
  Big<uint32_t> segment = 0;
  /// In data, the payload of all segments (if first) or of this one (if last). In an ACK, the
  /// last segment that may be sent.
  Big<uint32_t> length_or_window = 0;

  bool has(uint8_t flag) const { return (time_and_flags & flag) != 0; }
};

inline constexpr size_t kRmppHeadersBytes = sizeof(MadHeader) + sizeof(RmppHeader);
/// What RMPP counts of a segment: the class's own header, which each repeats, and the data.
inline constexpr size_t kRmppPayloadBytes = Mad::kBytes - kRmppHeadersBytes;

/// Where the data starts in each segment. Zero for a class that does not use RMPP.
constexpr size_t rmpp_data_offset(MadClass mad_class) {
  constexpr MadClass kDeviceManagement{0x06};
  constexpr MadClass kDeviceAdministration{0x10};
  constexpr MadClass kBootInformation{0x12};
  if (mad_class == MadClass::kAdministration) return 56;
  if (has_oui(mad_class)) return 40;
  const bool of_devices = mad_class == kDeviceManagement || mad_class == kDeviceAdministration ||
                          mad_class == kBootInformation;
  return of_devices ? 64 : 0;
}
constexpr bool uses_rmpp(MadClass mad_class) { return rmpp_data_offset(mad_class) != 0; }

inline RmppHeader rmpp_header(const Mad& mad) {
  return std::bit_cast<RmppHeader>(mad.read<std::array<std::byte, sizeof(RmppHeader)>>());
}
inline bool is_rmpp(const Mad& mad) {
  return uses_rmpp(mad.header.mad_class) && rmpp_header(mad).has(RmppHeader::kActive);
}

/// A packet without data, which goes the same way as `model` and has its other headers.
inline MadPacket rmpp_control(MadPacket model, const RmppHeader& header) {
  model.mad.write(header);
  const size_t headers = rmpp_data_offset(model.mad.header.mad_class) - sizeof(MadHeader);
  std::fill(model.mad.data.begin() + headers, model.mad.data.end(), std::byte{});
  return model;
}

/// One that goes back to where `cause` came from. Its response bit is inverted, which is how the
/// other end tells two transfers with one TID apart.
inline MadPacket rmpp_reply(MadPacket cause, const RmppHeader& header) {
  cause.mad.header.method =
      MadMethod{static_cast<uint8_t>(raw(cause.mad.header.method) ^ kResponseBit)};
  return rmpp_control(cause, header);
}

inline RmppHeader rmpp_ack(uint32_t segment, uint32_t window) {
  return {.type = RmppType::kAck, .segment = segment, .length_or_window = window};
}

/// The STOP or ABORT that has this status.
inline RmppHeader rmpp_ending(RmppStatus status) {
  const bool stops = status == RmppStatus::kResourcesExhausted;
  return {.type = stops ? RmppType::kStop : RmppType::kAbort, .status = status};
}

/// What is wrong with a header on its face, or kNormal.
inline RmppStatus rmpp_fault(const RmppHeader& header) {
  using enum RmppStatus;
  if (header.version != RmppHeader::kVersion) return kUnsupportedVersion;
  switch (header.type) {
    case RmppType::kData:
      if (header.status != kNormal) return kBadStatus;
      return header.has(RmppHeader::kFirst) == (header.segment == 1) ? kNormal : kBadSegment;
    case RmppType::kAck:
      if (header.status != kNormal) return kBadStatus;
      return header.length_or_window >= header.segment ? kNormal : kWindowTooSmall;
    case RmppType::kStop: return header.status == kResourcesExhausted ? kNormal : kBadStatus;
    case RmppType::kAbort:
      return header.status >= kTotalTimeTooLong && header.status <= kUnspecified ? kNormal
                                                                                 : kBadStatus;
  }
  return kBadType;
}

}  // namespace verbatim::mad
