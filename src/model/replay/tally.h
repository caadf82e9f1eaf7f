#pragma once

#include <unordered_map>

#include "model/nic/observer.h"
#include "model/profile.h"
#include "os/function_ref.h"

namespace verbatim::model::replay {

/// What a replay tags its work with: where the program was, and whether this ends something: a
/// request that has several parts, or the life of a context.
struct Tag {
  trace::StackId site;
  bool ends = true;

  static Tag of(Origin origin) {
    return {trace::StackId{raw(origin) >> 1}, (raw(origin) & 1) != 0};
  }
  Origin origin() const { return Origin{raw(site) << 1 | uint64_t{ends}}; }
};

/// Puts the model's lookups, Clears and waits down to the program's objects and lines. Its memory
/// grows with the objects that live at once.
class Tally final : public Observer {
 public:
  /// What one place in the program had to do with one type of context.
  struct Blame {
    uint64_t objects = 0;    ///< That were made here and carried traffic.
    double caused_ns = 0;    ///< By those objects.
    double suffered_ns = 0;  ///< By the requests posted here.
  };

  explicit Tally(size_t sites) : sites_(sites) {}

  /// From now on the id stands for this object.
  void name(AdapterId adapter, QpId id, const Profile::Qp& qp);
  void name(AdapterId adapter, CqId id, Profile::Site created);
  void name(AdapterId adapter, RegionId id, const Profile::Region& region);

  void looked_up(const Request& request, const Lookup& lookup) override;
  void cleared(const Change& change, Picoseconds begin, Picoseconds end) override;
  void locked(const Request& request, Picoseconds wait) override;
  void finished(const Request& request, Picoseconds posted, Picoseconds at) override;

  /// Fills in the profile's tables and its timeline.
  void write_to(Profile& profile);

  const Blame& blame(Profile::Site site, ContextType type) const {
    return sites_[raw(site)].blame[raw(type)];
  }
  /// The known site with the most of `what`, or zero if none has any.
  Profile::Site most(ContextType type, double Blame::*what) const;
  Profile::Site most_doorbells() const;
  Profile::Site most_deregistrations() const;

 private:
  struct SiteRow {
    Profile::CallSite calls{};
    uint64_t doorbells = 0;
    uint64_t clears = 0;
    uint64_t deregistrations = 0;
    Profile::ByContext<Blame> blame;
  };
  struct Adapter {
    std::vector<Profile::Qp> qps;
    std::vector<Profile::Site> cqs;
    std::vector<Profile::Region> regions;
  };
  struct Word {
    Profile::Atomic atomic;
    /// By how many its site leads, as in Boyer and Moore's vote.
    uint64_t lead;
  };

  Profile::Site most(os::FunctionRef<double(const SiteRow&)> measure) const;
  void for_each_sum(const Request& request, const Lookup& lookup, auto add_to);
  void waited(const Request& request, const Lookup& lookup);
  Adapter& adapter(AdapterId id);
  Profile::Interval& interval(Picoseconds at);
  void extend_timeline(Picoseconds to);
  std::vector<Profile::Atomic> hottest_words(size_t count) const;

  std::vector<SiteRow> sites_;
  std::vector<Adapter> adapters_;
  /// The costliest of those whose ids have passed to others.
  std::vector<Profile::Qp> past_qps_;
  std::vector<Profile::Region> past_regions_;
  std::unordered_map<uint64_t, Word> words_;
  std::vector<Profile::Interval> timeline_;
  Picoseconds timeline_end_ = 0;
  /// An interval is two to this power of picoseconds.
  unsigned interval_shift_ = 20;
};

}  // namespace verbatim::model::replay
