#include "cli/services/recording.h"

#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>

#include "cli/services/launch.h"
#include "recording/file.h"
#include "recording/recorder.h"
#include "report/report.h"
#include "report/symbols.h"

namespace verbatim::cli {
namespace {

/// The recorder ends a run with each stack in turn, and then why the trace failed, or no reason.
enum Topic : uint8_t { kStack, kOutcome };

ServiceMessage message_on(Topic topic, std::string_view text) {
  ServiceMessage message{topic};
  message.insert(message.end(), text.begin(), text.end());
  return message;
}

class RecordingServer final : public StreamService {
 public:
  RecordingServer(const fabric::Location& location, os::Fd listener)
      : StreamService(location, std::move(listener), trace::Detail::kPosts) {
    // Too large a file is an error to report.
    signal(SIGXFSZ, SIG_IGN);
  }

 private:
  void begin(uint32_t run, os::Fd file) override { recorder_.start(run, std::move(file)); }

  size_t drain() override { return recorder_.drain(reader()); }

  void conclude(uint32_t run) override {
    for (uint64_t id = 1; id <= reader().stack_count(); ++id) {
      recording::Stack stack;
      for (const auto& [file, address] : reader().frames(trace::StackId{id})) {
        stack.push_back({.module = file, .offset = address});
      }
      tell(run, message_on(kStack, recording::pack(stack)));
    }
    tell(run, message_on(kOutcome, recorder_.stop(run)));
  }

  recording::Recorder recorder_;
};

os::Fd begin_trace(const std::string& path, const std::string& command) {
  os::Fd file(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, DEFFILEMODE));
  if (!file) fail_to(errno, "write " + path);
  if (flock(file.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    fail(EBUSY, "another profile is writing " + path + "; give each a folder of its own");
  }
  if (ftruncate(file.get(), 0) != 0) fail_to(errno, "write " + path);
  recording::write_heading(file, {static_cast<uint32_t>(getpid()), command});
  return file;
}

}  // namespace

void add_recorder_command(CommandLine& line) {
  add_service_command(line, kRecorderCommand, [](const fabric::Location& location, os::Fd socket) {
    RecordingServer(location, std::move(socket)).run();
  });
}

Recording::Recording(const fabric::Location& location, const std::string& path,
                     const std::string& command)
    : client_(kRecorderCommand, trace::Detail::kPosts, location),
      file_(begin_trace(path, command)) {
  client_.pass(file_);
}

bool Recording::finish() {
  std::vector<recording::Stack> stacks;
  std::string failure = "the recorder died";
  const bool saw_all = client_.finish([&](const ServiceMessage& message) {
    std::string text(message.begin() + 1, message.end());
    if (message[0] == kOutcome) {
      failure = std::move(text);
    } else {
      stacks.push_back(recording::unpack_stack(text));
    }
  });
  if (!failure.empty()) fail(EIO, failure);

  report::Symbols symbols;
  for (recording::Stack& stack : stacks) {
    std::vector<check::CodeAddress> code;
    for (const trace::SourceFrame& frame : stack) code.push_back({frame.module, frame.offset});
    stack = report::frames_up_to_main(
        code, [&](const check::CodeAddress& address) { return symbols.frames_at(address); });
  }
  recording::write_end(file_, stacks);
  return saw_all;
}

}  // namespace verbatim::cli
