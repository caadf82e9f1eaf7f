#include "driver/driver.h"

#include "driver/device_context.h"
#include "driver/process.h"
#include "os/unix_socket.h"
#include "trace/writer.h"

namespace verbatim::driver {
namespace {

using fabric::Handle;

constexpr uint32_t kPollsPerTurn = 16;

std::atomic<uint64_t> last_driver_serial{0};

}  // namespace

Driver::Driver(const fabric::Placement& placement, memory::RouteChoice routes,
               std::optional<uint64_t> seed)
    : serial_(++last_driver_serial),
      seed_(seed),
      endpoints_(os::Mapping::zeros(sizeof(void*) * nic::kQpContexts)),
      broker_(os::connect_to(placement.fabric.socket())),
      attachment_(attach(placement.host)),
      file_(memory::SharedPages::memory_file()),
      own_memory_(offer(Handle::kMemory, os::open_file("/proc/self/mem", O_RDWR))),
      own_maps_(offer(Handle::kMaps, os::open_file("/proc/self/maps", O_RDONLY))),
      nic_(memory(), self(), *this),
      heap_(nic_.peers, self(), file_.get()),
      qp_contexts_(ContextPool::for_qps(memory(), self())),
      memory_contexts_(ContextPool::for_keys(memory(), self())),
      pages_(memory::SharedPages::open(memory(), file_.get(), own_maps_.get(), routes)) {
  require(memory().coherence.readers_fence || os::accept_global_barriers(),
          "this process may not call membarrier(), which its fabric relies on", EPERM);
  const char* run = std::getenv(trace::kRunVariable);
  trace::attach(placement.fabric, run != nullptr);
  trace::emit_opening({raw(host_id()),
                       run != nullptr ? static_cast<uint32_t>(std::strtoul(run, nullptr, 10)) : 0,
                       host().atomics == fabric::AtomicLevel::kGlobal});
  if (fork_protected) trace::emit(trace::ForkProtected{});
  agent_.emplace(*this);
  // Last, since only the destructor withdraws it, and it may hold the program's pages already.
  broker_.ask(fabric::Offer{Handle::kFile}, file_.get());
}

Driver::~Driver() {
  // The broker empties the file of a process that has gone, but this one lives on.
  broker_.tell(fabric::Withdraw{Handle::kFile});
  os::discard(file_.get(), {fabric::kQueuesOffset, fabric::kMemoryFileBytes});
}

Driver::Attachment Driver::attach(const std::string& host) {
  const auto [reply, file] =
      broker_.ask(fabric::Attach{fabric::to_name(host), static_cast<pid_t>(os::sys(SYS_getpid)),
                                 sessions(), fabric::to_name(program_invocation_short_name)});
  require(static_cast<bool>(file), "the process has no free descriptor", EMFILE);
  return {reply.process, reply.host,
          os::Mapping::of_file(file.get(), {0, sizeof(nic::HostMemory)})};
}

os::Fd Driver::offer(Handle handle, os::Fd descriptor) {
  broker_.ask(fabric::Offer{handle}, descriptor.get());
  return descriptor;
}

os::Fd Driver::fetch(fabric::ProcessId process, Handle handle) {
  if (process == self() && handle == Handle::kFile) return file_.duplicate();
  if (process == self() && handle == Handle::kMemory) return own_memory_.duplicate();
  os::Fd descriptor = broker_.ask(fabric::Fetch{process, handle}).passed;
  require(static_cast<bool>(descriptor), "the process has no free descriptor", EMFILE);
  return descriptor;
}

void Driver::start_outage(const fabric::StartOutage& outage) {
  try {
    broker_.ask(outage);
  } catch (const std::exception&) {
    // The broker has gone, which is an outage already.
  }
}

[[gnu::noinline, gnu::cold]] nic::Reader* Driver::enrol_thread() {
  nic::Reader* reader = inherited_ ? nullptr : memory().coherence.add_reader(self());
  if (reader != nullptr) {
    this_thread = {serial_, reader};
    notice_thread_exit();
  }
  return reader;
}

void Driver::thread_left() {
  if (this_thread.driver == serial_) memory().remove_reader(*std::exchange(this_thread, {}).reader);
}

[[gnu::noinline]] void Driver::catch_up(nic::Reader& reader) {
  const uint8_t chores = chores_.load(std::memory_order_relaxed);
  const bool reads_wire = (chores & kWire) != 0;
  // Requests on the wire move on as their ACKs come. A turn here only keeps their timers.
  const bool their_turn = !reads_wire || seed_ || ++this_thread.polls % kPollsPerTurn == 0;
  if (parked_.any() && their_turn) parked_.resume(nic_, reader, link::Occasion::kPoll);
  if ((chores & kSharing) != 0) share_deferred();
  if (reads_wire) wire_.poll(reader);
}

[[gnu::noinline]] void Driver::share_deferred() {
  if ((chores_.fetch_and(~kSharing) & kSharing) == 0) return;
  try {
    pages_->share_deferred();
  } catch (const std::exception&) {
    // The regions stay on their slower route.
  }
}

void Driver::stop_being_late() {
  nic::Reader* self = seed_ ? reader() : nullptr;
  if (self != nullptr) parked_.resume(nic_, *self, link::Occasion::kNeed);
}

bool Driver::with_qp(QpNumber number,
                     os::FunctionRef<void(nic::Pipeline&, const nic::QpView&)> use) {
  constexpr std::chrono::milliseconds kPatience{100};
  nic::Reader* self = reader();
  bool found = false;
  const auto settled = [&] {
    nic::Pipeline pipeline(nic_, *self);
    const nic::Pinned<nic::QpView> qp = pipeline.qp(number);
    if (qp) use(pipeline, *qp);
    found = static_cast<bool>(qp);
    return !qp.busy;
  };
  // The broker does whatever a QP still needs.
  if (self == nullptr || !os::wait_until(os::Clock::now() + kPatience, settled)) watch(number);
  return found;
}

std::shared_ptr<void> Driver::management_port(os::FunctionRef<std::shared_ptr<void>()> open) {
  const std::lock_guard lock(management_mutex_);
  std::shared_ptr<void> port = management_port_.lock();
  if (!port) management_port_ = port = open();
  return port;
}

void Driver::disown_after_fork() {
  inherited_ = true;
  this_thread = {};
  broker_.abandon();
}

void Driver::announce(ibv_event_type event) {
  const std::lock_guard no_pages_move(memory::SharedPages::lock());
  Registry::instance().for_each(Kind::kContext, [&](Object& context) {
    if (&context.driver() == this) {
      static_cast<DeviceContext&>(context).events().post({event, 0});
    }
  });
}

}  // namespace verbatim::driver
