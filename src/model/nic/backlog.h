#pragma once

#include <algorithm>
#include <vector>

#include "model/nic/work.h"
#include "os/likely.h"

namespace verbatim::model {

/// The requests that a thread has yet to post. A replay has thousands, so they lie in a ring, in
/// which the processor can read ahead.
class Backlog {
 public:
  bool empty() const { return taken_ == given_; }
  const Request& front() const { return ring_[taken_ & mask_]; }

  Request& push(const Request& request) {
    if (UNLIKELY(given_ - taken_ > mask_)) grow();
    return ring_[given_++ & mask_] = request;
  }
  void pop() { ++taken_; }

  /// For an empty one, since each of many threads may once have had all the work.
  void shrink() {
    if (UNLIKELY(mask_ >= kKept)) *this = {};
  }

 private:
  static constexpr uint64_t kKept = 64;

  [[gnu::noinline]] void grow() {
    std::ranges::rotate(ring_, ring_.begin() + std::ptrdiff_t(taken_ & mask_));
    taken_ = 0;
    given_ = ring_.size();
    ring_.resize(2 * ring_.size());
    mask_ = ring_.size() - 1;
  }

  std::vector<Request> ring_ = std::vector<Request>(1);
  uint64_t mask_ = 0;
  uint64_t taken_ = 0;
  uint64_t given_ = 0;
};

}  // namespace verbatim::model
