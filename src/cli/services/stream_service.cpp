#include "cli/services/stream_service.h"

#include <fmt/core.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <filesystem>

#include "broker/server.h"
#include "cli/services/launch.h"
#include "os/unix_socket.h"

namespace verbatim::cli {
namespace {

using namespace std::chrono_literals;

os::Fd connect_or_start_service(const char* service, const fabric::Location& location) {
  const std::string path = location.folder + "/.stream";
  return reach_service(service, location, path, [&] { std::filesystem::remove(path); });
}

}  // namespace

StreamService::StreamService(const fabric::Location& location, os::Fd listener,
                             trace::Detail detail)
    : location_(location),
      listener_(std::move(listener)),
      detail_(detail),
      reader_(std::in_place, location, detail) {}

void StreamService::run() {
  // Reading on a writer's heels would take each line from it, and a ring lasts for about 200 us.
  constexpr size_t kWorthHurrying = 256;
  constexpr os::Duration kShortest = 100us;
  constexpr os::Duration kLongest = 10ms;
  for (os::Time busy_at = os::Clock::now(); !end_if_alone();) {
    const size_t events = drain();
    const os::Time now = os::Clock::now();
    if (events > 0) busy_at = now;
    wait(events >= kWorthHurrying ? 0s : std::clamp((now - busy_at) / 100, kShortest, kLongest));
  }
}

void StreamService::tell(uint32_t run, ServiceMessage message) {
  const auto client = std::ranges::find(clients_, run, &Client::run);
  if (client != clients_.end() && !client->over) client->unsent.push_back(std::move(message));
}

void StreamService::accept_all() {
  while (os::Fd socket{accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK)}) {
    const ucred peer = os::peer_of(socket);
    if (peer.uid == geteuid()) clients_.push_back({std::move(socket), uint32_t(peer.pid)});
  }
}

void StreamService::wait(os::Duration pause) {
  std::vector<pollfd> files;
  for (const Client& client : clients_) {
    files.push_back({client.over ? -1 : client.socket.get(), POLLIN});
  }
  files.push_back({listener_.get(), POLLIN});
  const timespec limit = os::to_timespec(pause);
  if (ppoll(files.data(), files.size(), &limit, nullptr) <= 0) return;
  for (auto file = files.begin(); Client & client : clients_) {
    if (file++->revents != 0) hear(client);
  }
  accept_all();
}

/// A command greets us and has our detail back. If that suits it, it may greet us again with a
/// file. It shuts its end when it is over.
void StreamService::hear(Client& client) {
  drain();
  std::byte greeting{};
  if (os::Fd passed; os::receive_message(client.socket, {&greeting, 1}, passed) > 0) {
    if (passed) begin(client.run, std::move(passed));
    client.unsent.push_back({raw(detail_)});
  } else {
    conclude(client.run);
    client.over = true;
  }
}

bool StreamService::Client::flush() {
  for (; !unsent.empty(); unsent.pop_front()) {
    if (send(socket.get(), unsent.front().data(), unsent.front().size(), MSG_NOSIGNAL) < 0) {
      return errno != EAGAIN;
    }
  }
  return true;
}

bool StreamService::end_if_alone() {
  const auto is_served = [](Client& client) { return client.flush() && client.over; };
  std::list<Client> served;
  for (auto client = clients_.begin(); client != clients_.end();) {
    if (is_served(*client++)) served.splice(served.end(), clients_, std::prev(client));
  }
  if (!clients_.empty()) return false;
  // The last command leaves only after us, so that the next finds no half-ended service.
  const os::Fd nobody_connects = broker::lock_brokers(location_);
  accept_all();
  if (!clients_.empty()) return false;
  reader_.reset();
  listener_ = {};
  return true;
}

StreamClient::StreamClient(const char* service, trace::Detail detail,
                           const fabric::Location& location)
    : service_(service),
      detail_(detail),
      unseen_(location.unseen()),
      socket_(connect_or_start_service(service, location)) {
  greet(-1);
  setenv(trace::kRunVariable, std::to_string(getpid()).c_str(), 1);
}

void StreamClient::greet(int passed) const {
  trace::Detail answer{};
  if (!os::send_message(socket_, std::as_bytes(std::span(&detail_, 1)), passed) ||
      os::sys_retry(SYS_read, socket_.get(), &answer, sizeof answer) != sizeof answer) {
    fail(EIO, std::string("the ") + service_ + " could not start");
  }
  require(answer == detail_,
          "a fabric cannot be checked and profiled at once; choose another --fabric", EBUSY);
}

void StreamClient::receive(int flags, Deliver deliver) const {
  for (;;) {
    const ssize_t size = recv(socket_.get(), nullptr, 0, flags | MSG_PEEK | MSG_TRUNC);
    if (size <= 0) return;
    ServiceMessage message(size);
    recv(socket_.get(), message.data(), message.size(), 0);
    deliver(message);
  }
}

void StreamClient::follow(Deliver deliver) const { receive(MSG_DONTWAIT, deliver); }

bool StreamClient::finish(Deliver deliver) const {
  // Now, since the next service removes it.
  const bool saw_all = access(unseen_.c_str(), F_OK) != 0;
  shutdown(socket_.get(), SHUT_WR);
  receive(0, deliver);
  if (!saw_all) {
    fmt::print(stderr,
               "verbatim: the {} cannot see a process in another user or PID namespace; start "
               "verbatim inside it, on a fabric of its own\n",
               service_);
  }
  return saw_all;
}

}  // namespace verbatim::cli
