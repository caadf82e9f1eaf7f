#include "nic/windows.h"

#include "nic/protection.h"

namespace verbatim::nic {
namespace {

/// The caller may be the broker, which must not wait long for anyone.
constexpr std::chrono::milliseconds kBindPatience{1};

constexpr uint32_t kModifying = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;

bool same_window(RKey a, RKey b) { return raw(a) >> 8 == raw(b) >> 8; }

bool may_bind(const MemoryContext& region, const QpContext& qp, const WorkRequest& request) {
  const WorkRequest::Binding& binding = request.binding;
  return region.kind == MemoryKind::kRegion && region.rkey == binding.region &&
         region.pd == qp.pd && (region.access & IBV_ACCESS_MW_BIND) != 0 &&
         (region.access & IBV_ACCESS_ZERO_BASED) == 0 &&
         ((binding.access & kModifying) == 0 || (region.access & IBV_ACCESS_LOCAL_WRITE) != 0) &&
         region.covers(raw(request.remote), binding.length);
}

Verdict bind(Pipeline& pipeline, const QpContext& qp, const WorkRequest& request,
             MemoryContext& window, Guard& guard) {
  const WorkRequest::Binding& binding = request.binding;
  const bool type1 = window.kind == MemoryKind::kWindowType1;
  const bool zero_based = (binding.access & IBV_ACCESS_ZERO_BASED) != 0;
  if (window.kind != binding.window_kind || !same_window(window.rkey, binding.window) ||
      (type1 ? zero_based : guard.live != 0)) {
    return Verdict::kBadWindow;
  }
  ContextId parent{};
  if (!type1 || binding.length > 0) {
    parent = pipeline.nic.keys.context_of(binding.region);
    // We hold the window's own place, so a lookup there would be busy for ever.
    if (parent == pipeline.nic.keys.context_of(binding.window)) return Verdict::kBadWindow;
    const Pinned<Region> region = pipeline.region(binding.region);
    if (region.busy) return Verdict::kBusy;
    if (!region || !may_bind(region->context, qp, request)) return Verdict::kBadWindow;
  }
  window.rkey = RKey{(raw(window.rkey) & ~0xffU) | (raw(request.rkey) & 0xff)};
  window.location = raw(request.remote);
  window.start = zero_based ? 0 : window.location;
  window.length = binding.length;
  window.access = static_cast<uint16_t>(binding.access);
  window.bound_qp = qp.number;
  pipeline.nic.memory.rebind(guard, parent);
  return Verdict::kDone;
}

}  // namespace

[[gnu::noinline]] Verdict change_window(Pipeline& pipeline, const QpContext& qp,
                                        const WorkRequest& request) {
  HostMemory& memory = pipeline.nic.memory;
  const bool binds = request.opcode == Opcode::kBindWindow;
  const RKey key = binds ? request.binding.window : RKey{request.immediate};
  const ContextId id = memory.keys.context_of(key);
  // A bad key must not make us hold a stranger's context: we might die with it.
  if (memory.block_owners[raw(id) / HostMemory::kBlockContexts] != qp.owner) {
    return Verdict::kBadWindow;
  }
  const Clear clear(memory.coherence, {&id, 1}, os::Clock::now() + kBindPatience,
                    &pipeline.pass.reader());
  if (!clear) return Verdict::kBusy;

  MemoryContext& window = memory.memory_context(id);
  Guard& guard = memory.coherence.guard(id);
  if (window.pd != qp.pd) return Verdict::kBadWindow;
  if (binds) return bind(pipeline, qp, request, window, guard);
  if (window.kind != MemoryKind::kWindowType2 || window.rkey != key) return Verdict::kBadWindow;
  memory.rebind(guard, {});
  return Verdict::kDone;
}

[[gnu::noinline]] Pinned<Region> window_to_invalidate(Pipeline& pipeline, QpNumber through,
                                                      DomainId pd, RKey key) {
  const Pinned<Region> window = pipeline.region(key);
  if (!window) return window;
  const MemoryContext& entry = window->context;
  const bool allowed = entry.kind == MemoryKind::kWindowType2 && entry.rkey == key &&
                       entry.pd == pd && entry.bound_qp == through;
  return allowed ? window : Pinned<Region>{};
}

[[gnu::noinline]] Verdict translate_window(Pipeline& pipeline, const Region& window,
                                           const RemoteAccess& request, Piece& piece) {
  const MemoryContext& entry = window.context;
  const ContextId parent{window.guard->live.load()};
  if (parent == ContextId{} ||
      (entry.kind == MemoryKind::kWindowType2 && entry.bound_qp != request.through)) {
    return Verdict::kAccessDenied;
  }
  // A region cannot be deregistered or changed while a window is bound to it.
  const Pinned<Region> region = pipeline.nic.regions.pin(pipeline.pass, parent);
  if (!region) return region.busy ? Verdict::kBusy : Verdict::kAccessDenied;
  piece = Piece::in(*region, entry.location + (raw(request.address) - entry.start), request.length);
  return Verdict::kDone;
}

}  // namespace verbatim::nic
