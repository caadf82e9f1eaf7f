#include "report/transfer.h"

#include <nlohmann/json.hpp>

namespace verbatim::check {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CodeAddress, module, offset)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CallStack, role, pid, frames)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Finding, rule, severity, message, address, length, stacks, count,
                                   run)

}  // namespace verbatim::check

namespace verbatim::report {

std::vector<uint8_t> pack(const check::Finding& finding) {
  return nlohmann::json::to_cbor(finding);
}

check::Finding unpack(std::span<const uint8_t> bytes) {
  return nlohmann::json::from_cbor(bytes.begin(), bytes.end());
}

}  // namespace verbatim::report
