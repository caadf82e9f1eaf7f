#include "trace/writer.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/stat.h>
#include <unwind.h>

#include <climits>
#include <memory>

#include "os/lasting.h"
#include "os/memory_map.h"
#include "os/valgrind.h"
#include "trace/ring.h"

namespace verbatim::trace {
namespace {

template <class... Args>
uint64_t ask_observer(Request request, Args... args) {
  return os::ask_valgrind(raw(request), os::to_register(args)...);
}

struct Attachment {
  bool through_observer = false;
  std::unique_ptr<os::Mapping> stream;
  ino_t file = 0;
  /// Counts streams, so that each thread can tell when it needs a new ring.
  uint32_t generation = 0;
  std::array<char, PATH_MAX> program{};
};
constinit os::Lasting<Attachment> lasting_attachment;
constinit Attachment& attachment = lasting_attachment.value;

struct NativeSystem {
  template <class... Args>
  static long call(long number, Args... args) {
    return os::sys(number, args...);
  }

  static CodePlace locate(uint64_t address) {
    // Unlike dl_iterate_phdr(), this takes no lock that a forked child could inherit.
    dl_find_object found;
    if (_dl_find_object(reinterpret_cast<void*>(address), &found) != 0) return {{}, address};
    const link_map& file = *found.dlfo_link_map;
    return {*file.l_name != '\0' ? file.l_name : attachment.program.data(), address - file.l_addr};
  }
};

struct ThreadWriter {
  RingWriter<NativeSystem> ring;
  uint32_t generation = 0;
  /// A signal handler may call a verb while its thread is writing.
  std::atomic<bool> busy{false};
};
[[gnu::tls_model("initial-exec")]] constinit thread_local ThreadWriter this_writer;

/// Defines the stack, and remembers the way up it from `base` if that is a plain one.
[[gnu::noinline]] uint16_t unwind(RingWriter<NativeSystem>& writer, const uint64_t* base) {
  struct Unwinding {
    Walk walk;
    std::array<uint64_t, kMaxFrames> frames;
    size_t depth = 0;
    bool plain = true;
  } done{{.base = base, .thread = writer.thread()}};
  const auto step = [](_Unwind_Context* context, void* state) {
    auto& [walk, frames, depth, plain] = *static_cast<Unwinding*>(state);
    const uint64_t next = _Unwind_GetIP(context);
    if (next == 0) return _URC_END_OF_STACK;
    frames[depth++] = next - 1;
    const uint64_t* word = reinterpret_cast<const uint64_t*>(_Unwind_GetCFA(context)) - 1;
    if (plain && (word > walk.base || walk.depth > 0)) {
      // A signal's frame, or a change of stacks, is not like this.
      plain = word > walk.base && word - walk.base <= UINT32_MAX && *word == next;
      walk.words[walk.depth] = word - walk.base;
      walk.returns[walk.depth++] = next;
    }
    return depth < frames.size() ? _URC_NO_REASON : _URC_END_OF_STACK;
  };
  _Unwind_Backtrace(step, &done);
  Ring& ring = *writer.ring();
  done.walk.place = writer.define_stack({done.frames.data(), done.depth});
  done.walk.hash = ring.stacks[done.walk.place];
  if (done.plain) ring.walks.from(base).oldest() = done.walk;
  return done.walk.place;
}

uint16_t define_own_stack(RingWriter<NativeSystem>& writer) {
  Ring* ring = writer.ring();
  if (ring == nullptr) return 0;
  const auto* base = static_cast<const uint64_t*>(__builtin_frame_address(0));
  for (const Walk& walk : ring->walks.from(base).ways) {
    if (walk.base == base && walk.thread == writer.thread() &&
        ring->stacks[walk.place] == walk.hash && walk.still_holds()) {
      return walk.place;
    }
  }
  return unwind(writer, base);
}

/// Returns the thread's writer, which is busy until leave(), or null if the record is dropped.
RingWriter<NativeSystem>* enter() {
  Stream& stream = *attachment.stream->as<Stream>();
  if (stream.magic != Stream::kMagic) {
    detail::active = false;
    return nullptr;
  }
  ThreadWriter& writer = this_writer;
  if (writer.busy.load(std::memory_order_relaxed)) {
    stream.lost = true;
    return nullptr;
  }
  writer.busy.store(true, std::memory_order_relaxed);
  std::atomic_signal_fence(std::memory_order_seq_cst);
  if (writer.generation != attachment.generation) {
    writer.generation = attachment.generation;
    writer.ring.open(stream);
  }
  return &writer.ring;
}

void leave() { this_writer.busy.store(false, std::memory_order_release); }

void append_natively(const Appendix& record) {
  RingWriter<NativeSystem>* ring = enter();
  if (ring == nullptr) return;
  ring->append(record.kind, record.body, record.with_stack ? define_own_stack(*ring) : 0,
               record.tail);
  leave();
}

/// The link leads nowhere from another user namespace. A reader that was killed leaves its own,
/// which may by now lead to anything.
os::Fd open_stream(const std::string& path) {
  struct stat status {};
  if (os::sys(SYS_stat, path.c_str(), &status) != 0 || status.st_size != sizeof(Stream)) return {};
  os::Fd file(os::open_raw(path.c_str(), O_RDWR));
  uint64_t readers = 0;
  os::sys(SYS_pread64, file.get(), &readers, sizeof readers, offsetof(Stream, pid_namespace));
  return readers == os::FileId::at("/proc/self/ns/pid").inode ? std::move(file) : os::Fd();
}

void map_stream(const os::Fd& file) {
  const uint64_t inode = os::FileId::of(file.get()).inode;
  if (inode == attachment.file) return;
  attachment.stream =
      std::make_unique<os::Mapping>(os::Mapping::of_file(file.get(), {0, sizeof(Stream)}));
  attachment.file = inode;
  ++attachment.generation;
  detail::posts_only = attachment.stream->as<Stream>()->detail == Detail::kPosts;
}

}  // namespace

void attach(const fabric::Location& location, bool is_expected) {
  const std::string path = location.events();
  struct stat link {};
  const bool offered = os::sys(SYS_lstat, path.c_str(), &link) == 0;
  const os::Fd file = offered ? open_stream(path) : os::Fd();
  attachment.through_observer = file && ask_observer(Request::kGreet, path.c_str()) == 1;
  if (file && !attachment.through_observer) map_stream(file);
  detail::active = static_cast<bool>(file);
  if (offered && is_expected && !file) os::open_file(location.unseen(), O_WRONLY | O_CREAT);
  if (!active()) return;
  os::sys(SYS_readlink, "/proc/self/exe", attachment.program.data(), attachment.program.size() - 1);
}

void forget_after_fork() {
  detail::active = attachment.through_observer;
  // Unmapping it could hit what the child has mapped there since.
  std::ignore = attachment.stream.release();
  attachment.file = 0;
}

void detail::write(uint8_t kind, std::span<const std::byte> body, bool with_stack,
                   std::span<const std::byte> tail) {
  const Appendix record{kind, with_stack, body, tail};
  if (!attachment.through_observer) return append_natively(record);
  ask_observer(Request::kAppend, &record);
  if (kind == kKindOf<Polled> &&
      reinterpret_cast<const Polled*>(body.data())->status != IBV_WC_SUCCESS) {
    ask_observer(Request::kExpectPoison);
  }
}

void* detail::begin_post(uint8_t kind, uint8_t body_bytes, uint16_t tail_bytes) {
  RingWriter<NativeSystem>* ring = enter();
  if (ring == nullptr) return nullptr;
  void* place = ring->reserve(kind, body_bytes, define_own_stack(*ring), tail_bytes);
  if (place == nullptr) leave();
  return place;
}

void detail::end_post() {
  this_writer.ring.publish(true);
  leave();
}

void emit_opening(DeviceOpened opened) {
  const std::string_view program = attachment.program.data();
  if (active()) detail::write_one(opened, false, std::as_bytes(std::span(program)));
}

void emit_registration(Registered region) {
  if (!active()) return;
  const CodePlace place = NativeSystem::locate(region.address);
  region.module_address = place.address;
  detail::write_one(region, true, std::as_bytes(std::span(place.file)));
}

void watch(uint64_t address, uint64_t length) {
  if (active()) ask_observer(Request::kWatch, address, length);
}

void unwatch(uint64_t address, uint64_t length) {
  if (active()) ask_observer(Request::kUnwatch, address, length);
}

void watch_channel(int fd, ObjectId channel) {
  if (active()) ask_observer(Request::kWatchChannel, fd, raw(channel));
}

}  // namespace verbatim::trace
