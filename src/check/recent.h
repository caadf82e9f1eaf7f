#pragma once

#include <cstddef>
#include <unordered_map>
#include <utility>

namespace verbatim::check {

/// A map that keeps at least the last `kKept` entries put into it, and at most twice as many.
template <class Key, class Value, size_t kKept>
class Recent {
 public:
  Value& operator[](const Key& key) {
    if (newer_.size() == kKept) older_ = std::exchange(newer_, {});
    return newer_[key];
  }

  const Value* find(const Key& key) const {
    for (const auto* entries : {&newer_, &older_}) {
      if (const auto found = entries->find(key); found != entries->end()) return &found->second;
    }
    return nullptr;
  }

 private:
  std::unordered_map<Key, Value> newer_;
  std::unordered_map<Key, Value> older_;
};

}  // namespace verbatim::check
