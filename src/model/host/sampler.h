#pragma once

#include <vector>

#include "model/host/sharing.h"

namespace verbatim::model::host {

/// Keeps each access with the same chance, which it halves whenever it is full. A fixed stride
/// would fall into step with a line that two agents take in turn.
class Sampler {
 public:
  explicit Sampler(size_t capacity) : capacity_(capacity) {}

  void add(const Sample& sample, uint64_t times) {
    if (times == 0) return;
    uint64_t copies = (times + (random() & (period_ - 1))) / period_;
    while (kept_.size() + copies > capacity_) {
      period_ *= 2;
      std::erase_if(kept_, [&](const Sample&) { return random() % 2 == 0; });
      copies = (copies + random() % 2) / 2;
    }
    kept_.insert(kept_.end(), copies, sample);
  }

  void append_to(std::vector<Sample>& samples) const {
    for (const Sample& sample : kept_) samples.emplace_back(sample).period = period_;
  }

 private:
  uint64_t random() { return trace::mix(trace::mix(++draws_)); }

  size_t capacity_;
  uint64_t period_ = 1;
  uint64_t draws_ = 0;
  std::vector<Sample> kept_;
};

}  // namespace verbatim::model::host
