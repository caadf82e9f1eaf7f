#include "fabric/connection.h"

#include "os/unix_socket.h"

namespace verbatim::fabric {

Connection::Connection(os::Fd socket) : socket_(std::move(socket)) {
  require(static_cast<bool>(socket_), "the fabric's broker has gone", ECONNRESET);
  require(os::peer_is_this_user(socket_), "the fabric belongs to another user", EACCES);
}

bool Connection::send(const Request& request, int passed, bool wants_reply) {
  const RequestMessage message{.request = request, .wants_reply = wants_reply};
  return os::send_message(socket_, std::as_bytes(std::span(&message, 1)), passed);
}

void Connection::tell(const Request& request) { send(request, -1, false); }

void Connection::tell(const Request& request, std::span<const std::byte> bytes) {
  RequestWithBytes whole{{.request = request}};
  std::ranges::copy(bytes, whole.bytes.begin());
  os::send_message(socket_,
                   std::as_bytes(std::span(&whole, 1)).first(sizeof whole.message + bytes.size()));
}

Connection::Answer Connection::ask(const Request& request, int passed) {
  const std::lock_guard lock(asking_);
  Answer answer;
  const auto reply = std::as_writable_bytes(std::span(&answer.reply, 1));
  require(send(request, passed, true) && os::receive_message(socket_, reply, answer.passed) > 0,
          "the fabric's broker has gone", ECONNRESET);
  require(answer.reply.build == kBuildId,
          "the fabric was started by an incompatible build of Verbatim; end its programs, use "
          "`verbatim fabric down` if it was kept, or choose another --fabric",
          EPROTO);
  if (answer.reply.error != 0) fail(answer.reply.error, answer.reply.cause.data());
  return answer;
}

}  // namespace verbatim::fabric
