// SPDX-License-Identifier: GPL-2.0-or-later
#include "pages.h"

#include <map>

namespace verbatim::observer {

PageFilters filters;

namespace {

/// An access is looked up by its first byte, and none is wider than this.
constexpr uint64_t kWidestAccess = 512;

struct SharedMapping {
  uint64_t end;
  uint64_t place;
};

struct Pages {
  /// How many regions hold the bytes from each address up to the next.
  std::map<uint64_t, int> regions{{0, 0}, {UINT64_MAX, 0}};
  std::array<Stretch, 64> recent{};
  std::map<uint64_t, SharedMapping> shared;
  bool all_wanted = false;
};
Pages* pages;
std::array<uint32_t, sizeof(PageFilter)> regions_on_page;

template <class Visit>
void for_each_entry(Span bytes, Visit visit) {
  const uint64_t first = bytes.begin >> kPageShift;
  const uint64_t count = ((bytes.end - 1) >> kPageShift) - first + 1;
  for (uint64_t page = 0; page < std::min(count, sizeof(PageFilter)); ++page) {
    const uint64_t entry = (first + page) % sizeof(PageFilter);
    visit(entry);
    if (!pages->all_wanted) {
      filters.synchronising[entry] = filters.registered[entry] | filters.shared[entry];
    }
  }
}

}  // namespace

void start_pages() { pages = new Pages; }

void want_all_pages() {
  if (!std::exchange(pages->all_wanted, true)) filters.synchronising.fill(kWanted);
}

void count_registration(Span bytes, int change) {
  if (bytes.begin >= bytes.end) return;
  auto& regions = pages->regions;
  const auto split = [&](uint64_t address) {
    return regions.insert({address, std::prev(regions.upper_bound(address))->second}).first;
  };
  const auto first = split(bytes.begin);
  const auto last = split(bytes.end);
  for (auto place = first; place != last; ++place) place->second += change;
  for (const auto edge : {first, last}) {
    if (edge != regions.begin() && std::prev(edge)->second == edge->second) regions.erase(edge);
  }
  pages->recent = {};
  for_each_entry(
      {bytes.begin - std::min(bytes.begin, kWidestAccess), bytes.end}, [&](uint64_t entry) {
        filters.registered[entry] = (regions_on_page[entry] += change) != 0 ? kWanted : 0;
      });
}

void forget_registrations() {
  if (pages->regions.size() == 2) return;
  pages->regions = Pages().regions;
  pages->recent = {};
  regions_on_page.fill(0);
  filters.registered.fill(0);
}

Stretch stretch_at(uint64_t address) {
  Stretch& recent = pages->recent[(address >> kPageShift) % pages->recent.size()];
  if (!recent.contains(address)) {
    const auto next = pages->regions.upper_bound(std::min(address, UINT64_MAX - 1));
    const auto [begin, count] = *std::prev(next);
    recent = {{begin, next->first}, count > 0};
  }
  return recent;
}

void add_shared(Span bytes, uint64_t place) {
  remove_shared(bytes);
  pages->shared[bytes.begin] = {bytes.end, place};
  for_each_entry(bytes, [](uint64_t entry) { filters.shared[entry] = kWanted; });
}

void remove_shared(Span bytes) {
  auto& shared = pages->shared;
  for (auto next = shared.lower_bound(bytes.end); next != shared.begin();
       next = shared.lower_bound(bytes.end)) {
    const auto [begin, mapping] = *std::prev(next);
    if (mapping.end <= bytes.begin) return;
    shared.erase(begin);
    if (begin < bytes.begin) shared[begin] = {bytes.begin, mapping.place};
    if (mapping.end > bytes.end)
      shared[bytes.end] = {mapping.end, mapping.place + bytes.end - begin};
  }
}

std::optional<uint64_t> shared_place(uint64_t address) {
  if (!passes(filters.shared, address)) return std::nullopt;
  const auto next = pages->shared.upper_bound(address);
  if (next == pages->shared.begin()) return std::nullopt;
  const auto& [begin, mapping] = *std::prev(next);
  if (address >= mapping.end) return std::nullopt;
  return mapping.place + (address - begin);
}

}  // namespace verbatim::observer
