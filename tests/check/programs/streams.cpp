// A thread sends two messages down a stream, and polls a Read's completion between them. The wrong
// forms use the result after taking only the first.

#include <fcntl.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <unistd.h>

#include <thread>

#include "support/program.h"

namespace corpus {

struct Stream {
  int reader;
  int writer;
};

static Stream pipe_stream() {
  int ends[2];
  require(pipe(ends) == 0);
  return {ends[0], ends[1]};
}

/// The kernel chooses the listener's name.
template <class Address>
static Stream connected_stream(Address address, socklen_t size) {
  auto* name = reinterpret_cast<sockaddr*>(&address);
  const int listener = socket(name->sa_family, SOCK_STREAM, 0);
  const int writer = socket(name->sa_family, SOCK_STREAM, 0);
  require(bind(listener, name, size) == 0 && listen(listener, 1) == 0);
  size = sizeof address;
  require(getsockname(listener, name, &size) == 0 && connect(writer, name, size) == 0);
  return {accept(listener, nullptr, nullptr), writer};
}

static Stream unix_stream() { return connected_stream(sockaddr_un{AF_UNIX}, sizeof(sa_family_t)); }

static Stream tcp_stream() {
  return connected_stream(sockaddr_in{AF_INET, 0, {htonl(INADDR_LOOPBACK)}}, sizeof(sockaddr_in));
}

static void take_byte(int fd) {
  char byte = 0;
  require(read(fd, &byte, 1) == 1);
}

/// Each message is a byte. `take` is called for each that the form waits for.
static void use_result_after(Side& side, Stream stream, void (*take)(int fd)) {
  long from = 5, to = 0;
  Region source(side, from), target(side, to);
  Qp qp = side.loop().first;
  qp.read(target, source.remote());
  const std::jthread poller([&] {
    char byte = 0;
    const iovec message{&byte, 1};
    require(writev(stream.writer, &message, 1) == 1);
    qp.await_sends();
    require(writev(stream.writer, &message, 1) == 1);
  });
  // Both messages are likely to be waiting.
  usleep(20'000);
  take(stream.reader);
  if (!wrong) take(stream.reader);
  expect(to == 5);
}

PROGRAM(first_of_two_messages_in_a_pipe, kAlone) {
  use_result_after(side, pipe_stream(), take_byte);  // error: buffer-in-flight
}

PROGRAM(first_of_two_messages_on_a_unix_connection, kAlone) {
  use_result_after(side, unix_stream(), take_byte);  // error: buffer-in-flight
}

PROGRAM(first_of_two_messages_polled_for_on_tcp, kAlone) {
  const auto take = [](int fd) { await_readable(fd), take_byte(fd); };
  use_result_after(side, tcp_stream(), take);  // error: buffer-in-flight
}

PROGRAM(first_of_two_messages_spliced_away, kAlone) {
  const auto take = [](int fd) {
    require(splice(fd, nullptr, pipe_stream().writer, nullptr, 1, 0) == 1);
  };
  use_result_after(side, pipe_stream(), take);  // error: buffer-in-flight
}

PROGRAM(second_message_counted_and_never_read, kAlone) {
  const auto take = [](int fd) {
    for (int waiting = 0; !wrong && waiting < 2; sched_yield()) ioctl(fd, FIONREAD, &waiting);
  };
  use_result_after(side, pipe_stream(), take);  // error: buffer-in-flight
}

}  // namespace corpus
