#pragma once

#include <cstdint>

#include "fabric/processes.h"
#include "ib/opcodes.h"
#include "os/clock.h"

namespace verbatim::fabric {

enum class FaultKind : uint8_t {
  kFail,      ///< A control verb.
  kComplete,  ///< A request, with an error.
  kDelay,
  kDrop,
  kDropMad,
  kReject,
  kTimeOut,
  kPortDown,
  kKillDevice,
};

/// Which of the occasions that a rule selects it fires on. They are counted from 1.
struct FaultSchedule {
  static constexpr uint64_t kCertain = uint64_t{1} << 32;

  uint64_t after = 0;
  uint64_t last = UINT64_MAX;
  uint64_t every = 1;
  uint64_t times = UINT64_MAX;
  uint64_t chance = kCertain;
  uint64_t seed = 0;

  /// A pure function, so a seed replays its decisions.
  bool picks(uint64_t occasion) const;
};

/// A fault rule, as it lies in shared memory. The defaults select everything.
struct FaultRule {
  static constexpr size_t kMaxTextLength = 200;
  static constexpr int32_t kAny = -1;

  FaultKind kind{};
  Text<kMaxTextLength> text{};

  // Whose work it looks at.
  SessionId session{};
  Name host_name{};
  HostId host = kNoHost;  ///< The broker fills this in, once there is a host of that name.
  QpNumber qp{};
  uint16_t qp_ordinal = 0;
  uint8_t transports = UINT8_MAX;  ///< A bit for each Transport.

  // What work.
  bool incoming = false;  ///< Receives or arriving MADs, instead of what is sent.
  uint64_t verbs = 0;     ///< A bit for each Verb.
  OpcodeSet opcodes = UINT32_MAX;
  int32_t mad_class = kAny;
  int32_t mad_method = kAny;
  int32_t mad_attribute = kAny;
  /// An outage starts this long after the rule is added, unless requests set it off.
  os::Duration at{};
  bool timed = false;
  FaultSchedule schedule;

  // What it does.
  /// An errno value, a completion status, a reason for rejection, or whether a time-out is hurried.
  int32_t code = 0;
  os::Duration length{};  ///< Of a delay, or of an outage, which zero makes as long as the rule.

  bool names_host() const { return host_name[0] != '\0'; }
  bool is_outage() const { return kind == FaultKind::kPortDown || kind == FaultKind::kKillDevice; }
  bool selects_requests() const {
    return kind == FaultKind::kComplete || kind == FaultKind::kDelay || kind == FaultKind::kDrop ||
           (is_outage() && !timed);
  }
  bool applies_to(const Identity& process) const {
    return (session == SessionId{} || process.sessions.include(session)) &&
           (!names_host() || host == process.host);
  }
};

}  // namespace verbatim::fabric
