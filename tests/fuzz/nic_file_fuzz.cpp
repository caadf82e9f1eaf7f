#include <algorithm>

#include "fuzz/fuzz.h"
#include "model/nic/model.h"
#include "model/nic/nic_file.h"
#include "os/error.h"

namespace verbatim::fuzz {
namespace {

/// Whatever a file may say, the model must get through every kind of work.
void check_it_runs(const model::NicSpec& nic) {
  constexpr std::array kOpcodes{Opcode::kWrite, Opcode::kRead, Opcode::kSend, Opcode::kFetchAdd};
  constexpr uint32_t kRequests = 24;
  model::NicModel timing(nic);
  for (const model::AdapterId adapter : {model::AdapterId{0}, model::AdapterId{1}}) {
    using enum model::ContextType;
    for (const model::ContextType type : {kQpc, kCqc, kMpt}) timing.introduce(adapter, type, 4);
  }
  for (uint32_t turn = 0; turn < kRequests; ++turn) {
    const Opcode opcode = kOpcodes[turn % kOpcodes.size()];
    const model::End end{turn * 0x9000ULL, model::RegionId{turn % 3}, model::QpId{turn % 5}};
    model::Request request{.local = end, .remote = end, .opcode = opcode};
    request.remote.adapter = model::AdapterId(turn % 7 % 2);
    request.bytes = opcode == Opcode::kFetchAdd ? 8 : turn * 300;
    timing.post(request);
    if (turn % 10 == 9) timing.change({.number = turn % 3});
  }
  timing.drain();
  check(timing.totals().requests() == kRequests, "every request finishes");
}

}  // namespace

std::vector<std::string> seeds() {
  return {to_toml(model::load_nic("cx3")),
          "version = 1\nbase = 'cx5'\nname = \"mine\"\n[qpc]\nsets = 1\nways = 2\nmiss_slots = 1\n",
          "version = 1\nbase = 'cx3'\nclear.protocol = 'plain'\npcie = {reads = 1, gbps = 1.5}\n",
          "version = 1\nbase = 'cx6'\nwqe.slots = 1\nlink.mtu = 256\nmtt.sets = '1K'\n"};
}

/// Any text is either a NIC, or refused in one line.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  model::NicSpec nic;
  try {
    nic = model::parse_nic({reinterpret_cast<const char*>(data), size}, "file");
  } catch (const Error& error) {
    const std::string_view message = error.what();
    check(message.starts_with("file:") &&
              std::ranges::none_of(message, [](unsigned char c) { return c < ' '; }),
          "a refusal is one line, which names the file");
    return 0;
  }
  const std::string text = to_toml(nic);
  check(to_toml(model::parse_nic(text, "again")) == text, "what is printed is read as the same");
  check_it_runs(nic);
  return 0;
}

}  // namespace verbatim::fuzz
