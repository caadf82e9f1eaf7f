// The side of SharedPages that outlasts a driver, and that the program's own calls reach.

#include "memory/process_wide.h"

#include <sys/mman.h>

#include "memory/shared_pages.h"

namespace verbatim::memory {
namespace {

using os::Range;

constexpr std::chrono::seconds kPatienceWithPosters{1};

using Allocator = std::pmr::polymorphic_allocator<>;

/// No move starts while one lasts.
struct CallInProgress {
  CallInProgress() { ++process.calls_in_progress; }
  CallInProgress(const CallInProgress&) = delete;
  ~CallInProgress() { --process.calls_in_progress; }
};

os::Fd copy_of(int fd) { return os::Fd(os::sys(SYS_fcntl, fd, F_DUPFD_CLOEXEC, 0)); }

/// Runs `visit` under the lock, unless nothing in `range` can have moved.
void if_any_moved(Range range, os::FunctionRef<void(SharedPages&)> visit) {
  if (!range.overlaps({process.moved_begin, process.moved_end})) return;
  const std::lock_guard guard(process.tables);
  if (process.instance != nullptr) visit(*process.instance);
}

}  // namespace

void* PageResource::do_allocate(size_t bytes, size_t /*alignment*/) {
  return reinterpret_cast<void*>(checked(
      os::sys(SYS_mmap, 0, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
      "map memory"));
}

void PageResource::do_deallocate(void* memory, size_t bytes, size_t /*alignment*/) {
  os::sys(SYS_munmap, memory, bytes);
}

os::Fd SharedPages::memory_file() {
  std::unique_lock guard(process.tables);
  const SharedPages* last = process.instance;
  const bool inherits = last != nullptr && last->is_closed() && last->mover_.has_descriptors();
  os::Fd file = inherits ? copy_of(last->kept_file_.get()) : os::Fd();
  guard.unlock();
  return file ? std::move(file) : os::create_memory_file("verbatim", fabric::kMemoryFileBytes);
}

SharedPages::Owner SharedPages::open(nic::HostMemory& memory, int file, int maps,
                                     RouteChoice choice) {
  Owner fresh(Allocator(&process.pages).new_object<SharedPages>(memory, file, maps, choice));
  const std::lock_guard guard(process.tables);
  if (SharedPages* last = process.instance) {
    if (last->mover_.file_id() == fresh->mover_.file_id()) {
      fresh->extents_ = last->extents_;
      fresh->retired_ = last->retired_;
      fresh->has_leftovers_ = true;
    } else {
      last->move_back(os::kAllAddresses, Force::kYes);
    }
    if (last->is_closed()) Allocator(&process.pages).delete_object(last);
  }
  process.instance = fresh.get();
  return fresh;
}

void SharedPages::Close::operator()(SharedPages* pages) const {
  const std::lock_guard guard(process.tables);
  if (process.instance == pages) {
    if (!pages->move_back(os::kAllAddresses, Force::kNo) && pages->keep_descriptors()) return;
    pages->move_back(os::kAllAddresses, Force::kYes);
    process.instance = nullptr;
  }
  Allocator(&process.pages).delete_object(pages);
}

bool SharedPages::keep_descriptors() {
  if (!mover_.has_descriptors()) return false;
  os::Fd file = copy_of(mover_.file());
  os::Fd maps = copy_of(mover_.maps_file());
  if (!file || !maps) return false;
  mover_ = PageMover(file.get(), maps.get());
  kept_file_ = std::move(file);
  kept_maps_ = std::move(maps);
  return true;
}

SharedPages::~SharedPages() {
  if (!is_closed() || mover_.has_descriptors()) return;
  // The program has closed them, and may have reused their numbers.
  kept_file_.release();
  kept_maps_.release();
}

long SharedPages::with_private_pages(Range range, os::FunctionRef<long()> call) {
  const CallInProgress no_move_starts;
  if_any_moved(range, [&](SharedPages& self) { self.move_back(range.rounded_out(), Force::kYes); });
  // Not under the lock: this may be another library's hook, which calls back into us.
  return call();
}

long SharedPages::with_own_mappings(Range range, os::FunctionRef<long()> call,
                                    os::FunctionRef<void(Range)> repeat_on) {
  const CallInProgress no_move_starts;
  bool some_stay = false;
  if_any_moved(range, [&](SharedPages& self) {
    some_stay = !self.move_back(range.rounded_out(), Force::kNo);
    self.for_each_mapped(range,
                         [&](const Extent& part, int /*protection*/) { repeat_on(part.parked()); });
  });
  const long result = call();
  if (!some_stay) return result;
  if_any_moved(range, [&](SharedPages& self) {
    const PageMover::StandIns descriptors(self.mover_);
    self.extents_.for_each_in(range, [&](const Extent& extent) {
      if (self.is_all_moved(extent.pages)) PageMover::mark_again(extent.pages);
    });
  });
  return result;
}

void SharedPages::for_each_mapped(Range range, PageMover::PartVisitor visit) {
  const PageMover::StandIns descriptors(mover_);
  extents_.for_each_in(range, [&](const Extent& extent) {
    mover_.for_each_mapped(extent.part(extent.pages & range), visit);
  });
}

bool SharedPages::before_fork(os::Time deadline) {
  if (!process.tables.try_lock_until(deadline)) return false;
  SharedPages* self = process.instance;
  // The request in the way may be a stopped peer's, or this thread's own under a signal handler.
  if (self != nullptr && !self->move_back(os::kAllAddresses, Force::kNo, kPatienceWithPosters)) {
    self->lend_to_child();
  }
  return true;
}

/// The child inherits the shared pages, and must put copies in their place before it stores there.
void SharedPages::lend_to_child() {
  for_each_mapped(os::kAllAddresses, [&](const Extent& part, int protection) {
    loans_.push_back({part, protection, false});
    PageMover::lend(part);
  });
  escort_.emplace(ForkEscort::Steps{copy_loans, adopt_loans});
  if (!*escort_) copy_loans();
}

void SharedPages::copy_loans() {
  SharedPages& self = *process.instance;
  const PageMover::StandIns descriptors(self.mover_);
  for (Loan& loan : self.loans_) loan.copied = loan.copied || self.mover_.copy_back(loan.part);
}

void SharedPages::adopt_loans() {
  copy_loans();
  auto& loans = process.instance->loans_;
  for (const Loan& loan : loans) PageMover::adopt_copy(loan.part, loan.protection);
  loans.clear();
}

void SharedPages::after_fork(bool in_child) {
  SharedPages* self = process.instance;
  if (in_child) {
    if (self != nullptr && !self->loans_.empty()) adopt_loans();
    process.instance = nullptr;
    process.calls_in_progress = 0;
    // The agent may have held it, and has not come along.
    std::construct_at(&process.agent);
  } else if (self != nullptr && self->escort_) {
    self->escort_.reset();
    for (const Loan& loan : self->loans_) PageMover::drop_copy(loan.part);
    self->loans_.clear();
  }
  process.tables.unlock();
}

}  // namespace verbatim::memory
