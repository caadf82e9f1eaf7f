#include "broker/server.h"

#include <sys/epoll.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <filesystem>

#include "broker/live_fabric.h"
#include "broker/users.h"
#include "os/unix_socket.h"
#include "trace/writer.h"

namespace verbatim::broker {
namespace {

/// A child that is just calling exec has no environment to be found by.
constexpr std::chrono::milliseconds kLinger{50};

Users::Marker marker_of(const fabric::Location& location) {
  return [start = std::string(fabric::kHostVariable) + "=" + location.root_of("")](
             std::string_view variable) { return variable.starts_with(start); };
}

os::FileId socket_file_at(const fabric::Location& location) {
  struct stat status {};
  stat(location.socket().c_str(), &status);
  return {status.st_dev, status.st_ino};
}

class Server {
 public:
  Server(const fabric::Location& location, os::Fd listener)
      : location_(location),
        listener_(std::move(listener)),
        socket_file_(socket_file_at(location)),
        arrivals_(loop_, listener_.get(), EPOLLIN | EPOLLET, [this] { accept_all(); }),
        users_(loop_, marker_of(location), [this] { idle_check_.set_after(kLinger); }),
        idle_check_(loop_, [this] { end_if_idle(); }) {
    idle_check_.set_after(kLinger);
  }

  void run() { loop_.run(); }

 private:
  struct Client {
    os::Fd socket;
    std::optional<EventLoop::Watch> requests;
    Member member;
  };
  using ClientPlace = std::list<Client>::iterator;

  void accept_all() {
    for (;;) {
      os::Fd socket(accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
      if (!socket) return;
      if (!os::peer_is_this_user(socket)) continue;
      const auto client = clients_.emplace(clients_.end());
      client->socket = std::move(socket);
      client->requests.emplace(loop_, client->socket.get(), EPOLLIN,
                               [this, client] { receive(client); });
    }
  }

  void receive(ClientPlace client) {
    if (loop_.stopped()) return;
    fabric::RequestWithBytes whole;
    const fabric::RequestMessage& message = whole.message;
    Exchange exchange;
    const long size = os::receive_message(
        client->socket, std::as_writable_bytes(std::span(&whole, 1)), exchange.received);
    if (size == -EAGAIN) return;
    if (size <= 0) return drop(client);
    // The reply's own build id tells a stranger why.
    const bool understood = message.build == fabric::kBuildId && size >= long{sizeof message};
    try {
      require(understood, "the request is from another build", EPROTO);
      exchange.bytes = std::span(whole.bytes).first(size - sizeof message);
      std::visit([&](const auto& request) { serve(request, client->member, exchange); },
                 message.request);
    } catch (const std::exception& error) {
      const auto* ours = dynamic_cast<const Error*>(&error);
      exchange.reply.error = ours != nullptr ? ours->code() : ENOMEM;
      std::string_view(error.what())
          .copy(exchange.reply.cause.data(), sizeof(fabric::Reply::cause) - 1);
    }
    if (understood && !message.wants_reply) return;
    os::send_message(client->socket, std::as_bytes(std::span(&exchange.reply, 1)),
                     exchange.to_pass);
  }

  template <class Request>
  void serve(const Request& request, Member& member, Exchange& exchange) {
    require(fabric_.has_value(), "the fabric has ended", ENODEV);
    if constexpr (std::is_same_v<Request, fabric::Attach>) trace::attach(location_);
    fabric_->serve(request, member, exchange);
  }

  void serve(const fabric::Join& request, Member& member, Exchange& exchange) {
    require(static_cast<bool>(exchange.received), "the broker has no free descriptor", EMFILE);
    // Options must not depend on how soon one run follows another.
    if (!fabric_ || !in_use()) {
      fabric_.emplace(loop_, location_, request.link.value_or(LinkLayer::kInfiniBand));
    }
    fabric_->serve(request, member, exchange);
    users_.add(std::move(exchange.received));
  }

  void serve(const fabric::KeepFabric& request, Member& /*member*/, Exchange& exchange) {
    require(!fabric_ || !in_use(), "the fabric is running already; `fabric down` ends it", EBUSY);
    fabric_.emplace(loop_, location_, request.link);
    fabric_->keeper().set_up(exchange.received, request.external_manager);
    kept_ = true;
    end_if_abandoned();
  }

  /// Its socket has been removed, and the name may be another fabric's by now.
  bool is_abandoned() const { return socket_file_at(location_) != socket_file_; }

  /// Nobody could ever bring it down.
  void end_if_abandoned() {
    if (is_abandoned()) return loop_.stop();
    abandonment_check_.set_after(std::chrono::seconds(2));
  }

  /// Its files are gone before the reply, so that its name is free at once.
  void serve(const fabric::EndFabric& /*request*/, Member& /*member*/, Exchange& /*exchange*/) {
    const os::Fd nobody_connects = lock_brokers(location_);
    end();
  }

  void drop(ClientPlace client) {
    if (fabric_) fabric_->remove(client->member);
    clients_.erase(client);
    // Some may have been turned away for want of a descriptor.
    accept_all();
    if (clients_.empty()) idle_check_.set_after(kLinger);
  }

  bool in_use() {
    const auto attached = [](Client& client) {
      return client.member.process != fabric::ProcessId{};
    };
    return kept_ || std::any_of(clients_.begin(), clients_.end(), attached) || users_.any();
  }

  void end_if_idle() {
    if (kept_ || !clients_.empty() || users_.any()) return;
    const os::Fd nobody_connects = lock_brokers(location_);
    accept_all();
    if (clients_.empty()) end();
  }

  void end() {
    fabric_.reset();
    if (!is_abandoned()) std::filesystem::remove_all(location_.folder);
    loop_.stop();
  }

  fabric::Location location_;
  EventLoop loop_;
  os::Fd listener_;
  /// The listener keeps its inode from being used again.
  os::FileId socket_file_;
  EventLoop::Watch arrivals_;
  Users users_;
  EventLoop::Timer idle_check_;
  EventLoop::Timer abandonment_check_{loop_, [this] { end_if_abandoned(); }};
  std::optional<LiveFabric> fabric_;
  /// From `verbatim fabric up` on, it does not end with its last user.
  bool kept_ = false;
  std::list<Client> clients_;
};

}  // namespace

os::Fd lock_brokers(const fabric::Location& location) {
  os::Fd folder = os::open_file(location.parent(), O_RDONLY | O_DIRECTORY);
  checked(os::sys_retry(SYS_flock, folder.get(), LOCK_EX), "lock the runtime folder");
  return folder;
}

void serve(const fabric::Location& location, os::Fd listener) {
  // It holds several descriptors for each process.
  rlimit descriptors{};
  getrlimit(RLIMIT_NOFILE, &descriptors);
  descriptors.rlim_cur = descriptors.rlim_max;
  setrlimit(RLIMIT_NOFILE, &descriptors);
  Server(location, std::move(listener)).run();
}

}  // namespace verbatim::broker
