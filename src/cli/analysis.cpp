#include "cli/analysis.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <filesystem>
#include <list>

#include "broker/server.h"
#include "check/analyser.h"
#include "cli/launch.h"
#include "os/unix_socket.h"
#include "report/transfer.h"
#include "trace/reader.h"

namespace verbatim::cli {
namespace {

constexpr const char* kAnalyserCommand = "analyser";

/// A check sends nothing: its pid is its run, and it shuts its end when the command is over. The
/// analyser sends findings, and these, which are too short to be one.
enum Signal : uint8_t { kStarted, kComplete };

std::string analyser_socket(const fabric::Location& location) {
  return location.folder + "/.analyser";
}

class AnalysisServer {
 public:
  AnalysisServer(const fabric::Location& location, os::Fd listener)
      : location_(location), listener_(std::move(listener)), reader_(std::in_place, location) {}

  void run() {
    constexpr int kBusyPause = 1;
    constexpr int kIdlePause = 10;
    for (int idle_turns = 0; !end_if_alone();) {
      idle_turns = drain() > 0 ? 0 : std::min(idle_turns + 1, 100);
      hand_out();
      wait(idle_turns == 0 ? 0 : idle_turns < 100 ? kBusyPause : kIdlePause);
    }
  }

 private:
  struct Check {
    os::Fd socket;
    check::RunId run;
    /// A check that is stopped must not stop the others.
    std::deque<std::vector<uint8_t>> unsent{{kStarted}};
    bool over = false;
  };

  size_t drain() {
    return reader_->drain([this](const trace::Event& event) { analyser_.handle(event); });
  }

  void accept_all() {
    while (os::Fd socket{accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK)}) {
      const ucred peer = os::peer_of(socket);
      if (peer.uid == geteuid()) checks_.push_back({std::move(socket), check::RunId(peer.pid)});
    }
  }

  void wait(int milliseconds) {
    std::vector<pollfd> files;
    for (const Check& check : checks_) {
      files.push_back({check.over ? -1 : check.socket.get(), POLLIN});
    }
    files.push_back({listener_.get(), POLLIN});
    if (poll(files.data(), files.size(), milliseconds) <= 0) return;
    for (auto file = files.begin(); Check & check : checks_) {
      if (file++->revents != 0) conclude(check);
    }
    accept_all();
  }

  void conclude(Check& check) {
    drain();
    analyser_.conclude(check.run);
    hand_out();
    if (!analyser_.has_lost_events()) check.unsent.push_back({kComplete});
    check.over = true;
  }

  void hand_out() {
    const auto resolve = [this](trace::StackId stack) {
      std::vector<check::CodeAddress> code;
      for (const auto& [file, address] : reader_->frames(stack)) code.push_back({file, address});
      return code;
    };
    for (const check::Finding& finding : analyser_.take_findings(resolve)) {
      const auto check = std::ranges::find(checks_, finding.run, &Check::run);
      if (check != checks_.end() && !check->over) check->unsent.push_back(report::pack(finding));
    }
  }

  /// Returns whether all is sent that can ever be.
  static bool flush(Check& check) {
    for (; !check.unsent.empty(); check.unsent.pop_front()) {
      const std::vector<uint8_t>& message = check.unsent.front();
      if (send(check.socket.get(), message.data(), message.size(), MSG_NOSIGNAL) < 0) {
        return errno != EAGAIN;
      }
    }
    return true;
  }

  bool end_if_alone() {
    const auto is_served = [](Check& check) { return flush(check) && check.over; };
    std::list<Check> served;
    for (auto check = checks_.begin(); check != checks_.end();) {
      if (is_served(*check++)) served.splice(served.end(), checks_, std::prev(check));
    }
    if (!checks_.empty()) return false;
    // The last check leaves only after us, so that the next finds no half-ended analyser.
    const os::Fd nobody_connects = broker::lock_brokers(location_);
    accept_all();
    if (!checks_.empty()) return false;
    reader_.reset();
    listener_ = {};
    return true;
  }

  fabric::Location location_;
  os::Fd listener_;
  std::optional<trace::Reader> reader_;
  check::Analyser analyser_;
  std::list<Check> checks_;
};

os::Fd connect_or_start_analyser(const fabric::Location& location) {
  const std::string path = analyser_socket(location);
  const os::Fd nobody_else_starts = broker::lock_brokers(location);
  if (os::Fd socket = os::connect_to(path)) return socket;
  std::filesystem::remove(path);
  const os::Fd listener = os::listen_at(path);
  os::Fd socket = os::connect_to(path);
  start_service(kAnalyserCommand, location, listener);
  return socket;
}

}  // namespace

void add_analyser_command(CommandLine& line) {
  add_service_command(line, kAnalyserCommand, [](const fabric::Location& location, os::Fd socket) {
    AnalysisServer(location, std::move(socket)).run();
  });
}

Analysis::Analysis(const fabric::Location& location, Deliver deliver)
    : socket_(connect_or_start_analyser(location)), deliver_(std::move(deliver)) {
  Signal signal{};
  const long size = os::sys_retry(SYS_read, socket_.get(), &signal, sizeof signal);
  require(size == sizeof signal && signal == kStarted, "the analyser could not start", EIO);
  setenv(trace::kRunVariable, std::to_string(getpid()).c_str(), 1);
}

void Analysis::receive(int flags) {
  for (;;) {
    const ssize_t size = recv(socket_.get(), nullptr, 0, flags | MSG_PEEK | MSG_TRUNC);
    if (size <= 0) return;
    std::vector<uint8_t> message(size);
    recv(socket_.get(), message.data(), message.size(), 0);
    if (message == std::vector<uint8_t>{kComplete}) {
      complete_ = true;
    } else {
      deliver_(report::unpack(message));
    }
  }
}

void Analysis::follow() { receive(MSG_DONTWAIT); }

bool Analysis::finish() {
  shutdown(socket_.get(), SHUT_WR);
  receive(0);
  return complete_;
}

}  // namespace verbatim::cli
