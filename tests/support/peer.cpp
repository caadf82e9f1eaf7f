#include "support/peer.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>

namespace verbatim::test {
namespace {

/// Holds the channel's descriptor, then the peer's main as a distance from code_origin().
constexpr const char* kPeerVariable = "TEST_PEER";
/// Set by add_verbs_test().
constexpr const char* kOptionsVariable = "TEST_RUN_OPTIONS";

intptr_t code_origin() { return reinterpret_cast<intptr_t>(&Peer::run_if_spawned); }

[[noreturn]] void run_peer(int fd, const std::function<void(const Channel&)>& main) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const Channel channel(fd);
  try {
    channel.send(getpid());
    main(channel);
  } catch (const std::exception& error) {
    ADD_FAILURE() << "in the peer: " << error.what();
  }
  std::fflush(nullptr);
  _exit(testing::Test::HasFailure() ? 1 : 0);
}

std::vector<std::string> launcher_with(const std::string& options) {
  const char* inherited = std::getenv(kOptionsVariable);
  if (inherited == nullptr) throw std::runtime_error("this test needs ctest's environment");
  std::istringstream words(inherited + (" " + options));
  std::map<std::string, std::string> values;
  for (std::string name, value; words >> name >> value;) values[name] = value;
  std::vector<std::string> command = {VERBATIM_BINARY, "run"};
  for (const auto& [name, value] : values) command.insert(command.end(), {name, value});
  command.emplace_back("--");
  return command;
}

bool is_stopped(const std::filesystem::directory_entry& thread) {
  std::string stat;
  std::getline(std::ifstream(thread.path() / "stat"), stat);
  return stat.find(") T ") != std::string::npos;
}

}  // namespace

Channel::~Channel() { close(fd_); }

void Channel::send_bytes(const void* bytes, size_t length) const {
  if (TEMP_FAILURE_RETRY(::send(fd_, bytes, length, MSG_NOSIGNAL)) < 0) must(-1);
}

void Channel::receive_bytes(void* bytes, size_t length, const Here& where) const {
  if (!is_readable(fd_, kPatience)) must(ETIMEDOUT, where);
  const ssize_t received = TEMP_FAILURE_RETRY(recv(fd_, bytes, length, MSG_TRUNC));
  if (received != static_cast<ssize_t>(length)) must(received > 0 ? EMSGSIZE : EPIPE, where);
}

Remote Channel::connect(const Endpoint& endpoint, const Here& where) const {
  endpoint.connect(exchange(endpoint.address(), where), where);
  return exchange(endpoint.memory.remote(), where);
}

Peer::Peer(int fd, pid_t child) : Channel(fd), child_(child), pid_(receive<pid_t>()) {}

Peer Peer::start(const std::function<void(int fd)>& become_peer) {
  std::array<int, 2> ends{};
  must(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()));
  std::fflush(nullptr);
  const pid_t child = ::fork();
  if (child < 0) must(-1);
  close(ends[child == 0 ? 0 : 1]);
  if (child == 0) {
    become_peer(ends[1]);
    _exit(127);
  }
  return {ends[0], child};
}

Peer Peer::fork(const std::function<void(const Channel&)>& main) {
  return start([&](int fd) { run_peer(fd, main); });
}

Peer Peer::spawn(Main main, const std::string& options) {
  std::vector<std::string> command;
  if (!options.empty()) command = launcher_with(options);
  command.push_back(std::filesystem::read_symlink("/proc/self/exe"));
  std::vector<char*> arguments(command.size() + 1);
  for (size_t i = 0; i < command.size(); ++i) arguments[i] = command[i].data();
  const intptr_t distance = reinterpret_cast<intptr_t>(main) - code_origin();
  return start([&](int fd) {
    fcntl(fd, F_SETFD, 0);
    setenv(kPeerVariable, (std::to_string(fd) + " " + std::to_string(distance)).c_str(), 1);
    execv(arguments[0], arguments.data());
  });
}

void Peer::run_if_spawned() {
  const char* value = std::getenv(kPeerVariable);
  if (value == nullptr) return;
  int fd = -1;
  intptr_t distance = 0;
  std::istringstream(value) >> fd >> distance;
  unsetenv(kPeerVariable);
  run_peer(fd, reinterpret_cast<Main>(code_origin() + distance));
}

Peer::~Peer() {
  if (child_ == 0) return;
  if (std::uncaught_exceptions() > 0 || testing::Test::HasFailure()) {
    kill();
  } else {
    EXPECT_EQ(wait(), 0) << "the peer failed";
  }
}

int Peer::wait() {
  int status = 0;
  if (!eventually([&] { return waitpid(child_, &status, WNOHANG) != 0; })) {
    ADD_FAILURE() << "the peer did not end";
    ::kill(pid_, SIGKILL);
    waitpid(child_, &status, 0);
  }
  child_ = 0;
  return status;
}

void Peer::kill() {
  ::kill(pid_, SIGKILL);
  wait();
}

void Peer::stop() const {
  must(::kill(pid_, SIGSTOP));
  const auto all_stopped = [&] {
    const std::filesystem::directory_iterator threads("/proc/" + std::to_string(pid_) + "/task");
    return std::all_of(begin(threads), end(threads), is_stopped);
  };
  if (!eventually(all_stopped)) must(ETIMEDOUT);
}

void Peer::resume() const { must(::kill(pid_, SIGCONT)); }

}  // namespace verbatim::test
