// SPDX-License-Identifier: GPL-2.0-or-later
#include "system_calls.h"

#include <algorithm>

#include "channels.h"
#include "mappings.h"
#include "pages.h"
#include "readiness.h"
#include "threads.h"

/// Valgrind gives tools no public way to leave one child alone.
extern "C" Bool VG_(clo_trace_children);

namespace verbatim::observer {
namespace {

using trace::Accessed;
using trace::SyncKey;

/// The call that a thread is in.
struct Call {
  bool is_programs;
  UInt number;
  std::optional<SyncKey> releases;
  std::optional<SyncKey> acquires;
  Endpoint sink;
  Endpoint source;
  uint64_t bytes_stored;
  bool sleeps_on_channel;
};
Call* calls;

bool is_one_of(UInt number, std::initializer_list<UInt> numbers) {
  for (const UInt other : numbers) {
    if (other == number) return true;
  }
  return false;
}

Call classify(UInt number, const UWord* arguments) {
  const auto call = [=](std::optional<SyncKey> releases, std::optional<SyncKey> acquires) {
    return Call{true, number, releases, acquires};
  };
  const auto opens = [&](UWord path, UWord flags) {
    const auto key = key_of_path(path);
    return call((flags & VKI_O_CREAT) != 0 ? key : std::nullopt, key);
  };
  const auto changes = [&](UWord path) { return opens(path, VKI_O_CREAT); };
  switch (number) {
    case SYS_io_uring_enter: return call(kIoRingKey, kAnyReleaseKey);
    case SYS_close:
    case SYS_shutdown: return call(kHangUpKey, {});
    case SYS_listen: return call(kConnectionKey, {});
    case SYS_connect: return call(kConnectionKey, kConnectionKey);
    case SYS_accept:
    case SYS_accept4: return call({}, kConnectionKey);
    // The parent gets SIGCHLD.
    case SYS_exit_group:
    case SYS_kill:
    case SYS_tkill:
    case SYS_pidfd_send_signal:
    case SYS_tgkill:
    case SYS_rt_sigqueueinfo:
    case SYS_rt_tgsigqueueinfo: return call(kSignalKey, {});
    case SYS_rt_sigtimedwait: return call({}, kSignalKey);
    case SYS_fcntl:
      if (!is_one_of(arguments[1],
                     {VKI_F_SETLK, VKI_F_SETLKW, VKI_F_OFD_SETLK, VKI_F_OFD_SETLKW})) {
        return call({}, {});
      }
      [[fallthrough]];
    case SYS_flock:
    case SYS_semop:
    case SYS_semtimedop:
    case SYS_msgsnd:
    case SYS_msgrcv:
    case SYS_mq_timedsend:
    case SYS_mq_timedreceive: return call(kKernelObjectKey, kKernelObjectKey);
    case SYS_open: return opens(arguments[0], arguments[1]);
    case SYS_openat: return opens(arguments[1], arguments[2]);
    case SYS_creat:
    case SYS_mkdir:
    case SYS_rmdir:
    case SYS_unlink: return changes(arguments[0]);
    case SYS_mkdirat:
    case SYS_unlinkat:
    case SYS_rename:
    case SYS_link:
    case SYS_symlink: return changes(arguments[1]);
    case SYS_symlinkat: return changes(arguments[2]);
    case SYS_linkat:
    case SYS_renameat:
    case SYS_renameat2: return changes(arguments[3]);
    case SYS_access:
    case SYS_lstat:
    case SYS_stat: return opens(arguments[0], 0);
    case SYS_faccessat:
    case SYS_faccessat2:
    case SYS_newfstatat:
    case SYS_statx: return opens(arguments[1], 0);
    default: return call({}, {});
  }
}

void begin_transfers(Slot thread, Call& call, const UWord* arguments) {
  const auto sends = [&](UWord fd, bool counted = true) {
    call.sink = Endpoint::begin_send(thread, fd, counted);
  };
  const auto reads = [&](UWord fd, bool counted = true) {
    call.source = Endpoint::begin_read(thread, fd, counted);
  };
  const auto in_turn = [](UWord flags) {
    constexpr UWord kOutOfTurn = 0x1 | 0x2 | 0x2000;  // MSG_OOB, MSG_PEEK and MSG_ERRQUEUE
    return (flags & kOutOfTurn) == 0;
  };
  const UWord fd = arguments[0];
  switch (call.number) {
    case SYS_write:
    case SYS_writev:
    case SYS_pwrite64:
    case SYS_pwritev:
    case SYS_pwritev2:
    case SYS_sendfile: return sends(fd);
    case SYS_sendto: return sends(fd, in_turn(arguments[3]));
    case SYS_sendmsg: return sends(fd, in_turn(arguments[2]));
    case SYS_sendmmsg: return sends(fd, false);
    case SYS_read:
    case SYS_readv:
    case SYS_pread64:
    case SYS_preadv:
    case SYS_preadv2: return reads(fd);
    case SYS_recvfrom:
    case SYS_recvmmsg: return reads(fd, in_turn(arguments[3]));
    case SYS_recvmsg: return reads(fd, in_turn(arguments[2]));
    case SYS_splice: return sends(arguments[2]), reads(fd);
    case SYS_tee: return sends(arguments[1]), reads(fd, false);
    // It goes whichever way the pipe's end does.
    case SYS_vmsplice: return sends(fd, false), reads(fd);
    case SYS_ioctl:
      if (arguments[1] == VKI_FIONREAD) reads(fd, false);
      return;
    default: return;
  }
}

void end_transfers(Slot thread, const Call& call, uint64_t result) {
  call.sink.end_send(thread, result);
  // This one counts messages, which may have any length.
  call.source.end_read(thread, call.number == SYS_recvmmsg && result > 0 ? UINT32_MAX : result);
}

/// Valgrind refuses to follow a program that changes its user, so that one runs by itself.
void prepare_exec(Slot thread, UWord path) {
  release_process(thread);
  vg_stat file{};
  const bool found = !sr_isError(VG_(stat)(reinterpret_cast<const char*>(path), &file));
  VG_(clo_trace_children) = !found || (file.mode & (VKI_S_ISUID | VKI_S_ISGID)) == 0;
}

void before_call(Slot thread, UInt number, UWord* arguments, UInt /*count*/) {
  // A call that a signal has made start again has had no end.
  end_transfers(thread, calls[thread], 0);
  Call& call = calls[thread] = {};
  const bool forks = number == SYS_fork || number == SYS_vfork ||
                     (number == SYS_clone && (arguments[0] & VKI_CLONE_THREAD) == 0);
  if (forks && has_device()) {
    const Stack stack = Stack::of(thread);
    const bool to_exec =
        number == SYS_vfork || (number == SYS_clone && (arguments[0] & VKI_CLONE_VFORK) != 0);
    timeline_of(thread).write(trace::Forking{to_exec}, &stack);
  }
  if (is_one_of(number, {SYS_execve, SYS_execveat}))
    prepare_exec(thread, arguments[number == SYS_execve ? 0 : 1]);
  if (is_in_library(VG_(get_IP)(thread))) return;
  call = classify(number, arguments);
  release(thread, call.releases);
  begin_transfers(thread, call, arguments);
  call.sleeps_on_channel = report_sleep(thread, number, arguments);
}

/// A failure may show that a file has come or gone, or that a peer has hung up.
void learn_from_failure(Slot thread, const Call& call, UWord error) {
  if (error == ENOENT || error == EEXIST) acquire(thread, call.acquires);
  if (call.is_programs && (error == ECONNRESET || error == EPIPE)) acquire(thread, kHangUpKey);
}

void after_call(Slot thread, UInt number, UWord* arguments, UInt /*count*/, SysRes outcome) {
  const Call call = std::exchange(calls[thread], {});
  const uint64_t result = sr_isError(outcome) ? 0 : sr_Res(outcome);
  end_transfers(thread, call, result);
  if (sr_isError(outcome)) return learn_from_failure(thread, call, sr_Err(outcome));
  note_mapping_call(number, arguments, result);
  note_descriptor_call(number, arguments);
  if (!call.is_programs) return;
  if (result > 0 && call.sleeps_on_channel) timeline_of(thread).write(trace::Woken{});
  if (result > 0) acquire_ready(thread, number, arguments, result);
  acquire(thread, call.acquires);
  if (result == 0) call.source.see_all(thread);
  const bool at_end = result == 0 && is_one_of(number, {SYS_read, SYS_readv, SYS_recvfrom,
                                                        SYS_recvmsg, SYS_splice});
  // A lock is also given up by closing its file, or by ending.
  if (at_end || call.acquires == kKernelObjectKey) {
    acquire(thread, kHangUpKey);
  } else if (result > 0 && number == SYS_wait4) {
    acquire(thread, key_of_process(result));
  } else if (number == SYS_waitid && arguments[2] != 0) {
    const auto& child = *reinterpret_cast<const vki_siginfo_t*>(arguments[2]);
    acquire(thread, key_of_process(child._sifields._sigchld._pid));
  }
}

/// A call's accesses come after what it acquires and before what it releases.
void note_access(CorePart part, Slot thread, Span bytes, Accessed::Type type) {
  Call& call = calls[thread];
  // A futex's word is the program's own synchronisation, which has been seen already.
  if (part != Vg_CoreSysCall || !call.is_programs || call.number == SYS_futex) return;
  const bool stores = type == Accessed::kStore;
  if (stores) call.bytes_stored += bytes.end - bytes.begin;
  for_each_registered(bytes, [&](Span touched) {
    if (stores) {
      acquire(thread, call.acquires);
      call.source.see(thread, call.bytes_stored);
    }
    const Stack stack = Stack::of(thread);
    timeline_of(thread).write(Accessed{touched.begin, touched.end - touched.begin, 1, 0, type},
                              &stack);
    release(thread, call.releases);
    call.sink.release_more(thread);
  });
}

}  // namespace

void start_system_calls() {
  VG_(needs_syscall_wrapper)(before_call, after_call);
  VG_(track_pre_mem_read)
  ([](CorePart part, Slot thread, const HChar* /*what*/, Addr address, SizeT bytes) {
    note_access(part, thread, {address, address + bytes}, Accessed::kLoad);
  });
  VG_(track_post_mem_write)
  ([](CorePart part, Slot thread, Addr address, SizeT bytes) {
    note_access(part, thread, {address, address + bytes}, Accessed::kStore);
  });
}

void count_system_callers() {
  calls = new Call[VG_N_THREADS]();
  // The calls that other threads are in go on in the parent alone.
  VG_(atfork)(nullptr, nullptr, [](Slot /*forker*/) { std::fill_n(calls, VG_N_THREADS, Call{}); });
}

}  // namespace verbatim::observer
