#include "check/channel.h"

#include <utility>

namespace verbatim::check {
namespace {

using trace::Transfer;

uint64_t less_or_zero(uint64_t place, uint64_t bytes) { return place - std::min(place, bytes); }

}  // namespace

void Channel::release(const Transfer& send, const Clock& sender) {
  if (send.step == Transfer::kNone) return released_.join(sender);
  if (send.step == Transfer::kEnds) return end_send(send);
  if (send.step == Transfer::kBegins) begin_send(send.inode);
  if (sends_.empty() || (sends_.back().start < sent_ && sends_.size() < kMaxSends)) {
    sends_.push_back({sent_});
  }
  sends_.back().clock.join(sender);
}

void Channel::begin_send(uint32_t inode) {
  // What an earlier connection left unread will never be read.
  if (std::exchange(inode_, inode) != inode) taken_ = std::max(taken_, sent_);
  // Any excess came from a sender that was not counted.
  if (sending_++ == 0) taken_ = std::min(taken_, sent_);
}

void Channel::end_send(const Transfer& send) {
  // The key may have been forgotten since the call began.
  if (sending_ == 0) return;
  --sending_;
  if (send.inode != inode_) return;
  sent_ += send.bytes;
  delivered_ = less_or_zero(sent_, send.queued);
}

bool Channel::acquire(const Transfer& read, Clock& reader) {
  if (read.step == Transfer::kNone) return acquire_all(reader), true;
  if (read.step == Transfer::kBegins) {
    ++reading_;
    delivered_before_read_ = delivered_;
    return false;
  }
  // Bytes that had come and were not waiting went to a reader that was not counted.
  taken_ = std::max(taken_, less_or_zero(delivered_before_read_, read.queued));
  const uint64_t end = taken_ + read.bytes;
  // Another read may have taken any number of bytes before this one's.
  const bool alone = reading_ == 1;
  if (read.step == Transfer::kEnds) {
    taken_ = end;
    if (reading_ > 0) --reading_;
  }
  if (read.bytes == 0) return false;

  const auto unread = std::ranges::lower_bound(sends_, end, {}, &Send::start);
  std::for_each(sends_.begin(), unread, [&](const Send& send) { released_.join(send.clock); });
  sends_.erase(sends_.begin(), unread);
  alone ? reader.join(released_) : acquire_all(reader);
  return true;
}

void Channel::acquire_all(Clock& reader) const {
  reader.join(released_);
  for (const Send& send : sends_) reader.join(send.clock);
}

}  // namespace verbatim::check
