#pragma once

#include <sys/types.h>

#include <functional>
#include <string>
#include <type_traits>

#include "support/queue_pair.h"

namespace verbatim::test {

/// One end of a connection between a test and its peer. Waiting too long, or in vain, throws.
class Channel {
 public:
  explicit Channel(int fd) : fd_(fd) {}
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel();

  template <class Plain>
  void send(const Plain& value) const {
    static_assert(std::is_trivially_copyable_v<Plain>);
    send_bytes(&value, sizeof value);
  }
  template <class Plain>
  Plain receive(const Here& where = Here::current()) const {
    Plain value{};
    receive_bytes(&value, sizeof value, where);
    return value;
  }
  template <class Plain>
  Plain exchange(const Plain& ours, const Here& where = Here::current()) const {
    send(ours);
    return receive<Plain>(where);
  }
  /// Returns once both ends have called it.
  void meet(const Here& where = Here::current()) const { exchange('m', where); }
  /// Connects to the endpoint that the other end passes, and gives that one's memory.
  Remote connect(const Endpoint& endpoint, const Here& where = Here::current()) const;

 private:
  void send_bytes(const void* bytes, size_t length) const;
  void receive_bytes(void* bytes, size_t length, const Here& where) const;

  int fd_;
};

/// Another process, and the channel to it. Its failed expectations fail the test.
/// The destructor waits for it, unless the test has failed, in which case it kills it.
class Peer : public Channel {
 public:
  using Main = void (*)(const Channel&);

  /// Runs `main` in a fork of this process, whether or not that has opened the device.
  static Peer fork(const std::function<void(const Channel&)>& main);
  /// Runs `main` in a fresh copy of this program. With `options`, such as "--host b", that runs
  /// under a `verbatim run` of its own, where they replace the test's options of the same name.
  static Peer spawn(Main main, const std::string& options = "");
  /// For main(): does not return in a process that spawn() started.
  static void run_if_spawned();

  ~Peer();

  pid_t pid() const { return pid_; }
  /// Waits for the end, and gives the status as waitpid() does.
  int wait();
  /// Sends SIGKILL and waits for the end.
  void kill();
  /// Sends SIGSTOP and waits until the process has stopped.
  void stop() const;
  void resume() const;

 private:
  Peer(int fd, pid_t child);
  static Peer start(const std::function<void(int fd)>& become_peer);

  pid_t child_;  ///< The peer, or its launcher. Zero once reaped.
  pid_t pid_;
};

}  // namespace verbatim::test
