#pragma once

#include <ranges>
#include <unordered_map>
#include <utility>
#include <vector>

#include "ib/numbers.h"
#include "os/likely.h"

namespace verbatim::model::replay {

/// Objects by their numbers. Each request looks up several, so an open table in front finds them
/// with no division and no chain.
template <class Key, class Value>
class Index {
 public:
  Index() = default;
  Index(const Index&) = delete;

  Value* find(Key key) { return slots_[place_of(key)].value; }
  Value& operator[](Key key) {
    Value* found = find(key);
    return LIKELY(found != nullptr) ? *found : add(key);
  }

  size_t size() const { return all_.size(); }
  auto values() const { return std::views::values(all_); }
  auto values() { return std::views::values(all_); }

  void erase(Key key) {
    size_t place = place_of(key);
    slots_[place] = {};
    // Those after it may have been pushed past its place.
    while (slots_[place = after(place)].value != nullptr) put(std::exchange(slots_[place], {}));
    all_.erase(key);
  }
  template <class Predicate>
  void erase_if(Predicate matches) {
    std::erase_if(all_, [&](const auto& entry) { return matches(entry.second); });
    rebuild();
  }

 private:
  struct Slot {
    Key key{};
    Value* value = nullptr;
  };

  size_t after(size_t place) const { return (place + 1) & (slots_.size() - 1); }

  /// Where the key is, or else where it would go.
  size_t place_of(Key key) const {
    size_t place = uint32_t{raw(key)} * 0x9e37'79b1U >> shift_;
    while (UNLIKELY(slots_[place].key != key) && slots_[place].value != nullptr) {
      place = after(place);
    }
    return place;
  }

  void put(Slot slot) { slots_[place_of(slot.key)] = slot; }

  void rebuild() {
    slots_.assign(size_t{1} << (32 - shift_), {});
    for (auto& [key, value] : all_) put({key, &value});
  }

  [[gnu::noinline]] Value& add(Key key) {
    if (2 * all_.size() >= slots_.size()) {
      --shift_;
      rebuild();
    }
    Value& added = all_[key];
    put({key, &added});
    return added;
  }

  std::unordered_map<Key, Value> all_;
  int shift_ = 28;
  std::vector<Slot> slots_{size_t{1} << (32 - shift_)};
};

}  // namespace verbatim::model::replay
