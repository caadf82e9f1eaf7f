#include "cli/session/session.h"

#include <sys/stat.h>
#include <unistd.h>

#include <random>

namespace verbatim::cli {
namespace {

/// Random, since the list in the environment may reach other fabrics too.
fabric::SessionId new_session_id() {
  std::random_device random;
  return fabric::SessionId{std::uniform_int_distribution<uint32_t>(1)(random)};
}

void add_to_environment(fabric::SessionId id) {
  const char* outer = std::getenv(fabric::kSessionsVariable);
  const std::string list = outer != nullptr ? outer : "";
  require(
      !fabric::Sessions::parse(list).full(),
      "runs with fault rules, a log, a capture or --require-traffic can be nested only four deep");
  setenv(fabric::kSessionsVariable, (std::to_string(raw(id)) + "," + list).c_str(), 1);
}

}  // namespace

void SessionOptions::add_to(CLI::App& command) {
  command.add_option("--fault", sources.texts, "A fault rule, such as 'fail verb=reg_mr nth=2'")
      ->allow_extra_args(false)
      ->type_name("RULE");
  sources.add_file_and_seed_options(command, "--fault-file");
  command.add_flag("--require-faults", require_faults, "Fail if a rule never fired");
  command.add_flag("--require-traffic", require_traffic, "Fail if no message crossed the device");
  command.add_flag("--log", log, "Explain refused verbs, errors and drops on standard error");
  const auto add_file = [&](const char* name, std::string& file, const char* help) {
    command.add_option(name, file, help)->check(fault_in_path)->type_name("FILE");
  };
  add_file("--log-file", log_file, "The same, at the end of a file");
  add_file("--capture", capture_file,
           "Record the command's packets in a pcapng file, for Wireshark");
}

void SessionOptions::finish_parsing() {
  if (capture_file == "-") {
    throw CLI::ValidationError(
        "--capture: standard output is the command's; give a file or a named pipe");
  }
  rules = sources.read();
  if (require_faults && rules.empty()) throw CLI::ValidationError("--require-faults needs a rule");
}

Session::Session(fabric::Connection& broker, fabric::HostId host, const SessionOptions& options)
    : broker_(broker), id_(new_session_id()), faults_(broker) {
  add_to_environment(id_);
  if (!options.log_file.empty()) {
    log_file_ = os::Fd(
        open(options.log_file.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, DEFFILEMODE));
    if (!log_file_) fail_to(errno, "open " + options.log_file);
  }
  if (options.logs()) {
    const auto rule_text = [this](fabric::RuleId id) -> std::string {
      const fabric::FaultTable::Slot* slot = faults_.memory().faults.find(id);
      return slot != nullptr ? slot->rule.text.data() : "";
    };
    log_.emplace(faults_.memory().journal, id_, rule_text,
                 [this](const std::string& line) { write(line); });
  }
  broker.ask(fabric::OpenSession{id_, host, options.logs()});
  if (options.require_traffic) broker.ask(fabric::OpenAccount{});
  if (!options.capture_file.empty()) {
    capture_.emplace(broker, faults_.memory(), host, options.capture_file);
  }
  faults_.add(options.rules);
}

void Session::write(const std::string& line) const {
  // One call, so that the lines of runs that share a file do not mix.
  const std::string whole = "verbatim: " + line + "\n";
  os::sys_retry(SYS_write, log_file_ ? log_file_.get() : STDERR_FILENO, whole.data(), whole.size());
}

void Session::begin() {
  if (capture_) capture_->begin();
}

void Session::follow() {
  if (log_) log_->follow();
}

bool Session::confirm_traffic() {
  const char* why = "the fabric ended before the command did, and took its counters with it";
  try {
    const fabric::Traffic traffic = broker_.ask(fabric::AskForTraffic{}).reply.traffic;
    if (traffic == fabric::Traffic::kSome) return true;
    why = traffic == fabric::Traffic::kOnlyObjects
              ? "no message crossed the device, though the command made QPs or regions"
              : "no message crossed the device; the command made no QP or region";
  } catch (const Error&) {
    // What cannot be shown does not pass.
  }
  std::fprintf(stderr, "verbatim: --require-traffic: %s\n", why);
  return false;
}

bool Session::finish() {
  if (log_) log_->finish();
  capture_.reset();
  bool all_fired = true;
  for (const RuleStatus& status : faults_.list()) {
    if (status.rule.session == id_ && report_if_unfired(status)) all_fired = false;
  }
  try {
    // The next run must find the ports up again.
    broker_.ask(fabric::EndSession{});
  } catch (const Error&) {
    // The fabric has ended, and its rules with it.
  }
  return all_fired;
}

}  // namespace verbatim::cli
