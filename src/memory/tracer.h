#pragma once

#include <sys/types.h>

#include <array>
#include <atomic>
#include <cstdint>

namespace verbatim::memory {

/// A short-lived process that shares our memory, since no thread may trace its own process. It
/// also shares its starter's thread-local storage, so its job calls nothing in libc.
class Tracer {
 public:
  /// The tracer's stack, and its end of the conversation. It starts as zeros, outside the heap.
  class Link;
  using Job = void (*)(Link& link, void* data);

  Tracer() = default;
  Tracer(const Tracer&) = delete;
  /// Dismisses the job, and waits for it to end.
  ~Tracer();

  /// Returns what the job reports, or false if it cannot start or ends without a report.
  bool start(Link& link, Job job, void* data);

 private:
  Link* link_ = nullptr;
  pid_t pid_ = 0;
};

class Tracer::Link {
 public:
  pid_t process() const { return process_; }
  pid_t starter() const { return starter_; }

  /// Asks Yama, once, to let this tracer in. Returns whether a refused call is worth repeating.
  bool ask_leave();
  /// Lets start() return.
  void report(bool success);
  bool is_dismissed() const { return stage_ == Stage::kDismissed; }
  void await_dismissal() const;

 private:
  friend Tracer;
  enum class Stage : uint32_t { kWorking, kNeedsLeave, kSucceeded, kFailed, kDismissed };

  static int main(void* self);
  void announce(Stage stage);

  /// Its top shares a page with what follows.
  alignas(16) std::array<char, 63U << 10> stack_;
  std::atomic<Stage> stage_;
  pid_t process_;
  pid_t starter_;
  bool asked_leave_;
  Job job_;
  void* data_;
};

}  // namespace verbatim::memory
