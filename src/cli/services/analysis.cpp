#include "cli/services/analysis.h"

#include "check/analyser.h"
#include "cli/services/launch.h"
#include "report/transfer.h"

namespace verbatim::cli {
namespace {

/// The analyser sends findings, and last this, which is too short to be one, if it saw all.
const ServiceMessage kComplete{1};

class AnalysisServer final : public StreamService {
 public:
  AnalysisServer(const fabric::Location& location, os::Fd listener)
      : StreamService(location, std::move(listener), trace::Detail::kEverything) {}

 private:
  size_t drain() override {
    const size_t events =
        reader().drain([this](const trace::Event& event) { analyser_.handle(event); });
    hand_out();
    return events;
  }

  void conclude(uint32_t run) override {
    analyser_.conclude(check::RunId{run});
    hand_out();
    if (!analyser_.has_lost_events()) tell(run, kComplete);
  }

  void hand_out() {
    const auto resolve = [this](trace::StackId stack) {
      std::vector<check::CodeAddress> code;
      for (const auto& [file, address] : reader().frames(stack)) code.push_back({file, address});
      return code;
    };
    for (const check::Finding& finding : analyser_.take_findings(resolve)) {
      tell(raw(finding.run), report::pack(finding));
    }
  }

  check::Analyser analyser_;
};

}  // namespace

void add_analyser_command(CommandLine& line) {
  add_service_command(line, kAnalyserCommand, [](const fabric::Location& location, os::Fd socket) {
    AnalysisServer(location, std::move(socket)).run();
  });
}

Analysis::Analysis(const fabric::Location& location, Deliver deliver)
    : client_(kAnalyserCommand, trace::Detail::kEverything, location),
      deliver_(std::move(deliver)) {}

void Analysis::take(const ServiceMessage& message) {
  if (message == kComplete) {
    complete_ = true;
  } else {
    deliver_(report::unpack(message));
  }
}

void Analysis::follow() {
  client_.follow([this](const ServiceMessage& message) { take(message); });
}

bool Analysis::finish() {
  return client_.finish([this](const ServiceMessage& message) { take(message); }) && complete_;
}

}  // namespace verbatim::cli
