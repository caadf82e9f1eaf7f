#pragma once

#include <memory>
#include <mutex>
#include <unordered_map>

#include "memory/extents.h"
#include "memory/fork_escort.h"
#include "memory/range_index.h"
#include "memory/route_choice.h"
#include "memory/standstill.h"
#include "nic/contexts/host_memory.h"

namespace verbatim::memory {

/// Decides which registered pages live in the process's memory file, where peers can map them,
/// and keeps each region's route true as pages move there and back. docs/memory.md has the rules.
class SharedPages {
 public:
  /// Pages that something else holds cannot come back even at the end. They stay in their file, and
  /// the next owner takes both over.
  struct Close {
    void operator()(SharedPages* pages) const;
  };
  using Owner = std::unique_ptr<SharedPages, Close>;
  /// The file to open() with.
  static os::Fd memory_file();
  static Owner open(nic::HostMemory& memory, int file, int maps, RouteChoice choice);

  SharedPages(nic::HostMemory& memory, int file, int maps, RouteChoice choice);
  SharedPages(const SharedPages&) = delete;
  ~SharedPages();

  /// Names the one thread that moves need not stop, because it works only under lock().
  void spare(pid_t agent);

  /// Checks a new region's memory, chooses its route and publishes its context.
  void add(nic::ContextId id, nic::MemoryContext context);
  /// Throws EFAULT unless add() would accept this context.
  void check(const nic::MemoryContext& context) const;
  /// Call this once the context has been withdrawn.
  void remove(nic::ContextId id);

  /// Moves a busy region. Returns false if only the program's own thread could do it.
  bool share(nic::ContextId id);
  /// Moves the regions that share() could not.
  void share_deferred();
  /// Moves the regions registered since the last call, as far as that is quick.
  void share_new();

  /// Keeps moves away while the agent works. It lives outside the heap, which may be moving.
  static std::mutex& lock();
  /// Runs a call that needs the program's own kind of pages in `range`, such as mremap().
  static long with_private_pages(os::Range range, os::FunctionRef<long()> call);
  /// Runs a call that changes only how `range` is mapped, and so leaves held pages alone.
  /// `repeat_on` does the same, without libc, to each mapping that waits for such pages.
  static long with_own_mappings(os::Range range, os::FunctionRef<long()> call,
                                os::FunctionRef<void(os::Range)> repeat_on);
  /// Returns false, and needs no after_fork(), if the tables are busy until the deadline.
  static bool before_fork(os::Time deadline);
  static void after_fork(bool in_child);

 private:
  enum class State : uint8_t { kUnmovable, kMovable, kShared };
  struct Registration {
    os::Range pages;
    State state;
  };
  using Ids = std::pmr::vector<nic::ContextId>;
  using Ranges = std::pmr::vector<os::Range>;

  struct Survey {
    nic::Obstacle obstacle = nic::Obstacle::kNone;
    bool all_moved = true;
    bool main_stack = true;
    bool accessible = true;
  };
  Survey classify(const nic::MemoryContext& context) const;

  enum class Outcome : uint8_t { kDone, kUnsafe, kCannotFreeze, kLater };
  struct Attempt {
    Attempt(Outcome how, nic::Obstacle why = {}) : outcome(how), obstacle(why) {}

    Outcome outcome;
    nic::Obstacle obstacle;
  };
  /// Leaves word of any obstacle in the region's context.
  Outcome move_region(nic::ContextId id);
  Attempt try_to_move(nic::ContextId id, const Registration& region);
  Attempt move_first_of(os::Range pages);
  os::Range with_small_neighbours(os::Range pages);
  bool is_all_moved(os::Range pages) const;

  /// Whether pages come back even though something else holds them, as the caller needs.
  enum class Force : bool { kNo, kYes };
  static constexpr os::Duration kForever = os::Duration::max();
  bool move_back(os::Range range, Force force, os::Duration patience = kForever);
  bool move_extent_back(const Extent& extent, Force force, os::Duration patience);
  bool drop_replaced(os::Range pages);
  Standstill stand_still(Standstill::Purpose purpose) const { return {{agent_, lock()}, purpose}; }
  Ranges unneeded_in(os::Range pages);
  Ids regions_over(os::Range pages);
  void set_route(nic::ContextId id, State state);
  void publish_envelope() const;
  void for_each_mapped(os::Range range, PageMover::PartVisitor visit);

  bool keep_descriptors();
  bool is_closed() const { return static_cast<bool>(kept_file_); }

  /// Pages that stay in the file through a fork.
  struct Loan {
    Extent part;
    int protection;
    bool copied;
  };
  void lend_to_child();
  static void copy_loans();
  static void adopt_loans();

  /// Gone once this is closed, when no region is left to need it.
  nic::HostMemory& memory_;
  PageMover mover_;
  RouteChoice choice_;
  pid_t agent_ = 0;
  os::Time next_freeze_{};
  /// Whether some pages that no region needs could not come back yet.
  bool has_leftovers_ = false;
  os::Fd kept_file_;
  os::Fd kept_maps_;
  std::optional<ForkEscort> escort_;

  /// Not malloc: the program's allocator calls madvise(), and may hold its locks when it does.
  std::pmr::unsynchronized_pool_resource pool_;
  std::pmr::unordered_map<nic::ContextId, Registration> registrations_{&pool_};
  RangeIndex<nic::ContextId> index_{&pool_};
  Extents extents_{&pool_};
  /// Parts of the file that a private mapping may still show through. They must stay empty.
  RangeIndex<bool> retired_{&pool_};
  Ids new_{&pool_};
  Ids deferred_{&pool_};
  std::pmr::vector<Loan> loans_{&pool_};
};

}  // namespace verbatim::memory
