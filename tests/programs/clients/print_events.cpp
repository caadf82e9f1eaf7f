// Runs a command inside `verbatim run`, and prints its fabric's events, each as a line of JSON.
// The command's output goes to standard error.
//
// Usage: print_events COMMAND...

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>

#include "trace/reader.h"

namespace verbatim::trace {
namespace {

void field(const char* name, auto value) {
  std::printf(R"(, "%s": %lu)", name, static_cast<uint64_t>(value));
}
void kind(const char* name) { std::printf(R"(, "kind": "%s")", name); }

void print(const Accessed& access) {
  kind(std::array{"load", "store", "atomic"}.at(access.type));
  field("address", access.address);
  field("length", access.length);
  field("count", access.count);
}
void print(const PagesLost& loss) {
  kind(std::array{"unmapped", "replaced", "moved", "dropped"}.at(loss.cause));
  field("address", loss.address);
  field("length", loss.length);
}
void print(const Registered& region) { kind("registered"), field("address", region.address); }
void print(const Released& release) { kind("released"), field("key", release.key); }
void print(const Acquired& acquire) { kind("acquired"), field("key", acquire.key); }
void print(const SendPosted& post) {
  kind("posted"), field("qp", post.qp), field("slot", post.slot);
}
void print(const Arrived& arrival) {
  kind("arrived"), field("qp", arrival.requester), field("slot", arrival.slot);
}
void print(const Completed& end) {
  kind(end.receive ? "received" : "completed"), field("qp", end.qp), field("slot", end.slot);
}
void print(const Polled& poll) {
  kind(poll.receive ? "taken" : "polled"), field("qp", poll.qp), field("slot", poll.slot);
}
void print(const ProcessObserved& /*start*/) { kind("observed"); }
void print(const EventsLost& /*loss*/) { kind("lost"); }
void print(const auto& /*other*/) { kind("other"); }

int run(char** argv) {
  const auto location = fabric::Placement::from_root(std::getenv(fabric::kHostVariable)).fabric;
  Reader reader(location);
  setenv("EVENTS", location.events().c_str(), 1);
  pid_t child = 0;
  posix_spawn_file_actions_t redirection{};
  posix_spawn_file_actions_init(&redirection);
  posix_spawn_file_actions_adddup2(&redirection, STDERR_FILENO, STDOUT_FILENO);
  if (posix_spawnp(&child, argv[1], &redirection, nullptr, argv + 1, environ) != 0) return 127;

  const auto print_event = [&](const Event& event) {
    std::printf(R"({"process": %u)", raw(event.process));
    field("thread", event.thread);
    field("stack", event.stack);
    if (const auto frames = reader.frames(event.stack); !frames.empty()) {
      std::printf(R"(, "file": "%s")", frames[0].file.c_str());
      field("code", frames[0].address);
    }
    std::visit([](const auto& body) { print(body); }, event.body);
    std::puts("}");
  };
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    if (reader.drain(print_event) == 0) usleep(1000);
  }
  reader.drain(print_event);
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

}  // namespace
}  // namespace verbatim::trace

int main(int /*argc*/, char** argv) { return verbatim::trace::run(argv); }
