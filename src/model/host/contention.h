#pragma once

#include <map>
#include <unordered_map>

#include "model/host/line.h"

namespace verbatim::model::host {

struct LineKey {
  trace::Pid process;
  uint64_t number;

  auto operator<=>(const LineKey&) const = default;
};

/// Counts bounces by line and by site. When there are too many lines it keeps the worst.
class Contention {
 public:
  /// The line is counted by itself from now on.
  void watch(LineKey key);
  void note(LineKey key, const Touch& touch, Source source, const Bounces& bounces,
            const std::optional<Touch>& cause);
  /// False if the line is not watched.
  bool note_unhindered(LineKey key, const Touch& touch);
  void report(Sharing& sharing) const;

 private:
  struct Hash {
    size_t operator()(LineKey key) const noexcept;
  };

  ContendedSite& site_of(const Touch& touch);
  void forget_milder_half();

  std::unordered_map<LineKey, ContendedLine, Hash> lines_;
  std::map<std::tuple<trace::StackId, bool, Operation>, ContendedSite> sites_;
};

}  // namespace verbatim::model::host
