#include "os/mapping.h"

#include <sys/mman.h>
#include <sys/resource.h>

namespace verbatim::os {
namespace {

bool is_filled(int fd, uint64_t offset) {
  return sys(SYS_lseek, fd, offset, SEEK_DATA) == static_cast<long>(offset);
}

/// SEEK_HOLE walks to the next hole however far that is, so it serves only where one is near.
Range filled_start_of(int fd, Range offsets) {
  constexpr uint64_t kPagesWalkedPerCall = 16;
  uint64_t end = align_down(offsets.begin, kPageBytes) + kPageBytes;
  if (end < offsets.end && !is_filled(fd, offsets.end + kPagesWalkedPerCall * offsets.size())) {
    end = sys(SYS_lseek, fd, offsets.begin, SEEK_HOLE);
  } else {
    while (end < offsets.end && is_filled(fd, end)) end += kPageBytes;
  }
  return offsets & Range{offsets.begin, end};
}

}  // namespace

Mapping Mapping::zeros(size_t bytes) { return {-1, MAP_PRIVATE | MAP_ANONYMOUS, {0, bytes}}; }

Mapping Mapping::of_file(int fd, Range part) { return {fd, MAP_SHARED, part}; }

Mapping::Mapping(int fd, int flags, Range part) : size_(align_up(part.size(), kPageBytes)) {
  // One page is mapped, unlocked and then grown, because mlockall(MCL_FUTURE) applies to mmap.
  const long seed = checked(
      sys(SYS_mmap, 0, kPageBytes, PROT_READ | PROT_WRITE, flags | MAP_NORESERVE, fd, part.begin),
      "map memory");
  sys(SYS_munlock, seed, kPageBytes);
  const long grown = sys(SYS_mremap, seed, kPageBytes, size_, MREMAP_MAYMOVE);
  if (grown < 0) sys(SYS_munmap, seed, kPageBytes);
  data_ = reinterpret_cast<void*>(checked(grown, "map memory"));
  for (const int advice : {MADV_DONTDUMP, MADV_DONTFORK, MADV_NOHUGEPAGE}) {
    sys(SYS_madvise, data_, size_, advice);
  }
}

Mapping::~Mapping() {
  if (data_ != nullptr) sys(SYS_munmap, data_, size_);
}

Fd create_memory_file(const char* name, uint64_t bytes) {
  // Going past the limit would raise SIGXFSZ.
  rlimit limit{};
  sys(SYS_getrlimit, RLIMIT_FSIZE, &limit);
  require(bytes <= limit.rlim_cur, "Verbatim's sparse memory files need `ulimit -f unlimited`",
          EFBIG);
  Fd file(checked(sys(SYS_memfd_create, name, MFD_CLOEXEC | MFD_ALLOW_SEALING), "create a memfd"));
  checked(sys(SYS_ftruncate, file.get(), bytes), "size a memfd");
  checked(sys(SYS_fcntl, file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL), "seal a memfd");
  return file;
}

void discard(int fd, Range part) {
  sys_retry(SYS_fallocate, fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, part.begin, part.size());
}

bool for_each_filled(int fd, Range offsets, FunctionRef<bool(Range)> visit) {
  while (!offsets.empty()) {
    const long begin = sys(SYS_lseek, fd, offsets.begin, SEEK_DATA);
    if (begin < 0 || !offsets.contains(begin)) return begin >= 0 || begin == -ENXIO;
    const Range filled = filled_start_of(fd, {static_cast<uint64_t>(begin), offsets.end});
    if (!visit(filled)) return false;
    offsets.begin = filled.end;
  }
  return true;
}

}  // namespace verbatim::os
