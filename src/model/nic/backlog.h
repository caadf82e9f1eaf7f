#pragma once

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "model/nic/work.h"
#include "os/likely.h"

namespace verbatim::model {

/// The requests that a thread has yet to post. A replay has thousands, so they lie in a ring, in
/// which the processor can read ahead.
class Backlog {
 public:
  Backlog() { hold(std::vector<Request>(2), 0); }
  Backlog(const Backlog&) = delete;

  bool empty() const { return front_ == back_; }
  const Request& front() const { return *front_; }

  /// Gives the place for one more.
  Request& push() {
    if (UNLIKELY(after(back_) == front_)) grow();
    return *std::exchange(back_, after(back_));
  }
  void pop() { front_ = after(front_); }

  /// For an empty one, since each of many threads may once have had all the work.
  void shrink() {
    if (UNLIKELY(ring_.size() > kKept)) hold(std::vector<Request>(2), 0);
  }

 private:
  static constexpr size_t kKept = 64;

  Request* after(Request* place) {
    return LIKELY(place + 1 != std::to_address(ring_.end())) ? place + 1 : ring_.data();
  }

  /// Takes a ring that starts with `count` requests.
  [[gnu::noinline]] void hold(std::vector<Request> ring, size_t count) {
    ring_ = std::move(ring);
    front_ = ring_.data();
    back_ = front_ + count;
  }

  [[gnu::noinline]] void grow() {
    std::vector<Request> larger(2 * ring_.size() - 1);
    std::rotate_copy(ring_.data(), front_, ring_.data() + ring_.size(), larger.begin());
    hold(std::move(larger), ring_.size() - 1);
  }

  /// One place is always free, which tells a full ring from an empty one.
  std::vector<Request> ring_;
  Request* front_ = nullptr;
  Request* back_ = nullptr;
};

}  // namespace verbatim::model
