#pragma once

#include <algorithm>
#include <ranges>
#include <unordered_map>
#include <vector>

#include "ib/numbers.h"
#include "os/likely.h"

namespace verbatim::model::replay {

/// Objects by their numbers. Each request looks up several, so a table in front finds most of them
/// with no division and no chain.
template <class Key, class Value>
class Index {
 public:
  Index() = default;
  Index(const Index&) = delete;

  Value* find(Key key) {
    const Recent& recent = recent_[place_of(key)];
    return LIKELY(recent.key == key && recent.value != nullptr) ? recent.value : search(key);
  }
  Value& operator[](Key key) {
    Value* found = find(key);
    return LIKELY(found != nullptr) ? *found : add(key);
  }

  size_t size() const { return all_.size(); }
  auto values() const { return std::views::values(all_); }
  auto values() { return std::views::values(all_); }

  void erase(Key key) {
    recent_[place_of(key)] = {};
    all_.erase(key);
  }
  template <class Predicate>
  void erase_if(Predicate matches) {
    std::erase_if(all_, [&](const auto& entry) { return matches(entry.second); });
    std::ranges::fill(recent_, Recent{});
  }

 private:
  struct Recent {
    Key key{};
    Value* value = nullptr;
  };

  size_t place_of(Key key) const { return uint32_t{raw(key)} * 0x9e37'79b1U >> shift_; }

  [[gnu::noinline]] Value* search(Key key) {
    const auto found = all_.find(key);
    return found != all_.end() ? (recent_[place_of(key)] = {key, &found->second}).value : nullptr;
  }

  [[gnu::noinline]] Value& add(Key key) {
    if (2 * all_.size() >= recent_.size()) recent_.assign(size_t{1} << (32 - --shift_), {});
    return all_[key];
  }

  std::unordered_map<Key, Value> all_;
  int shift_ = 28;
  std::vector<Recent> recent_{size_t{1} << (32 - shift_)};
};

}  // namespace verbatim::model::replay
