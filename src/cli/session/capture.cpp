#include "cli/session/capture.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cinttypes>
#include <cstdio>

#include "ib/mad.h"
#include "ib/packet.h"
#include "os/signals.h"
#include "report/pcapng.h"

namespace verbatim::cli {
namespace {

/// Returns the end that is read, and the end that all senders share.
std::pair<os::Fd, os::Fd> make_capture_sockets() {
  // The collector may have been stopped, or be writing to a pipe that nobody empties.
  constexpr timeval kSendersPatience{2, 0};
  constexpr int kQueueBytes = 16 << 20;
  std::array<int, 2> ends{};
  checked(os::sys(SYS_socketpair, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()),
          "create a socket");
  setsockopt(ends[1], SOL_SOCKET, SO_SNDTIMEO, &kSendersPatience, sizeof kSendersPatience);
  setsockopt(ends[1], SOL_SOCKET, SO_SNDBUF, &kQueueBytes, sizeof kQueueBytes);
  return {os::Fd(ends[0]), os::Fd(ends[1])};
}

}  // namespace

Capture::Capture(fabric::Connection& broker, nic::HostMemory& memory, fabric::HostId host,
                 std::string path)
    : host_name_(memory.subnet.short_name(host)),
      link_(memory.subnet.link),
      // It will hold keys and payloads.
      file_(std::move(path), S_IRUSR | S_IWUSR, "create") {
  auto [ours, theirs] = make_capture_sockets();
  socket_ = std::move(ours);
  slot_ = &memory.captures.slots.at(broker.ask(fabric::OpenCapture{}, theirs.get()).reply.capture);
}

void Capture::begin() {
  file_.begin();
  // The thread takes no signal, so a closed pipe or a limit on file sizes is only an error to it.
  const os::SignalsBlocked inherited;
  collector_ = std::async(std::launch::async, [this] {
    append(report::pcapng_header(link_, host_name_));
    collect();
    append(report::pcapng_statistics(slot_->lost));
  });
}

Capture::~Capture() {
  if (!collector_.valid()) return;
  shutdown(socket_.get(), SHUT_RD);
  const uint64_t lost = slot_->lost;
  collector_.wait();
  if (error_ != 0) {
    const std::string lack =
        unwritten_ != 0 ? "; it lacks the last " + std::to_string(unwritten_) + " packets" : "";
    std::fprintf(stderr, "verbatim: --capture: cannot write %s: %s%s\n", file_.path().c_str(),
                 std::strerror(error_), lack.c_str());
  }
  if (lost != 0) {
    std::fprintf(stderr,
                 "verbatim: --capture: %s lacks %" PRIu64
                 " packets, which could not be handed over in time\n",
                 file_.path().c_str(), lost);
  }
}

void Capture::collect() {
  struct {
    fabric::Sighting sighting;
    std::array<std::byte, UINT16_MAX> bytes;
  } message;
  for (;;) {
    const long size = os::sys_retry(SYS_read, socket_.get(), &message, sizeof message);
    if (size < long{sizeof message.sighting}) return;
    const std::span packet(message.bytes.data(), size - sizeof message.sighting);
    if (repeats_sent_mad(message.sighting.kind, packet)) continue;
    if (error_ != 0 || !append(report::pcapng_packet(link_, message.sighting, packet))) {
      ++unwritten_;
    }
  }
}

/// A MAD between two of the session's processes is seen by both.
bool Capture::repeats_sent_mad(fabric::Sighting::Kind kind, std::span<const std::byte> packet) {
  constexpr size_t kRemembered = 4096;
  if (kind != fabric::Sighting::kSentMad && kind != fabric::Sighting::kReceivedMad) return false;
  const std::byte* mad = packet.last(Mad::kBytes + kIcrcBytes).data();
  const size_t hash =
      std::hash<std::string_view>()({reinterpret_cast<const char*>(mad), Mad::kBytes});
  if (kind == fabric::Sighting::kSentMad) {
    sent_mads_.push_front(hash);
    if (sent_mads_.size() > kRemembered) sent_mads_.pop_back();
    return false;
  }
  const auto sent = std::ranges::find(sent_mads_, hash);
  if (sent == sent_mads_.end()) return false;
  sent_mads_.erase(sent);
  return true;
}

/// After an error the file ends with its last whole block.
bool Capture::append(const std::string& block) {
  if (error_ != 0) return false;
  error_ = write_all(file_.fd(), block);
  if (error_ != 0) os::sys(SYS_ftruncate, file_.fd(), whole_bytes_);
  whole_bytes_ += std::ssize(block);
  return error_ == 0;
}

}  // namespace verbatim::cli
