#include "trace/stacks.h"

#include <algorithm>

#include "ib/numbers.h"

namespace verbatim::trace {
namespace {

/// Recursion can make stacks without end. Past this many, new ones keep only their first frame.
constexpr size_t kMaxWholeStacks = 100'000;

bool is_ours(const Frame& frame) {
  return frame.file.ends_with("/libverbatim.so") ||
         frame.file.ends_with("/vgpreload_verbatim-amd64-linux.so");
}

}  // namespace

StackId Stacks::add(std::vector<Frame> frames) {
  const auto outermost = std::find_if(frames.rbegin(), frames.rend(), is_ours);
  frames.erase(frames.begin(), outermost.base());
  if (frames.empty()) return {};
  if (stacks_.size() >= kMaxWholeStacks && !ids_.contains(frames)) frames.resize(1);
  const auto [place, added] = ids_.try_emplace(std::move(frames), StackId{stacks_.size() + 1});
  if (added) stacks_.push_back(&place->first);
  return place->second;
}

std::span<const Frame> Stacks::operator[](StackId id) const {
  if (id == StackId{}) return {};
  return *stacks_.at(raw(id) - 1);
}

}  // namespace verbatim::trace
