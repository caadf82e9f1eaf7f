#include "driver/process.h"

#include <sys/single_threaded.h>

#include <cstdlib>

#include "driver/device_file.h"
#include "driver/driver.h"
#include "driver/registry.h"
#include "trace/writer.h"

namespace verbatim::driver {
namespace {

std::optional<uint64_t> seed_choice() {
  const char* text = std::getenv(nic::kSeedVariable);
  if (text == nullptr) return std::nullopt;
  return std::strtoull(text, nullptr, 10);
}

memory::RouteChoice route_choice() {
  const auto value = [](const char* name) {
    const char* text = std::getenv(name);
    return std::string_view(text != nullptr ? text : "");
  };
  // Valgrind keeps its own map of the address space, which moving pages would falsify.
  if (value("LD_PRELOAD").find("vgpreload") != std::string_view::npos ||
      value(memory::kRouteVariable) == "kernel") {
    return memory::RouteChoice::kKernel;
  }
  // Only a region that has moved keeps its old pages, as on hardware, if they are unmapped.
  return value(memory::kRouteVariable) == "shared" || seed_choice() ? memory::RouteChoice::kShared
                                                                    : memory::RouteChoice::kAuto;
}

constinit std::atomic<bool> following_forks{false};
constinit std::atomic<bool> uses_driver{false};

void on_thread_exit(void* /*unused*/);

/// Never destroyed: a program's threads may be inside verbs while it exits.
struct ProcessState {
  ProcessState() {
    if (const char* root = std::getenv(fabric::kHostVariable)) {
      placement = fabric::Placement::from_root(root);
    }
    if (const char* list = std::getenv(fabric::kSessionsVariable)) {
      sessions = fabric::Sessions::parse(list);
    }
    pthread_key_create(&thread_exit, on_thread_exit);
  }

  static ProcessState& instance() {
    static auto* const state = new ProcessState;
    return *state;
  }

  std::optional<fabric::Placement> placement;
  fabric::Sessions sessions;
  memory::RouteChoice routes = route_choice();
  std::optional<uint64_t> seed = seed_choice();
  pthread_key_t thread_exit{};
  os::ForkMutex mutex;
  std::weak_ptr<Driver> driver;
  bool main_thread_left = false;
};

void on_thread_exit(void* /*unused*/) {
  ProcessState& process = ProcessState::instance();
  const bool is_main = os::sys(SYS_gettid) == os::sys(SYS_getpid);
  std::shared_ptr<Driver> driver;
  {
    const std::lock_guard lock(process.mutex);
    process.main_thread_left |= is_main;
    // The agent ends only while its driver is being destroyed, so it finds none here.
    driver = process.driver.lock();
  }
  if (!driver) return;
  driver->thread_left();
  if (is_main) driver->main_thread_left();
}

/// No NIC is so late that a process ends before a request that it has posted begins.
void on_process_exit() {
  if (const std::shared_ptr<Driver> driver = current_driver()) driver->stop_being_late();
}

}  // namespace

void follow_forks() {
  if (following_forks.exchange(true)) return;
  // This allocates, which is when an allocator that has not started yet registers its handlers.
  // Nor may a fork in a signal handler be the first to need it.
  Registry::instance();
  [[gnu::tls_model("initial-exec")]] static constinit thread_local std::optional<ForkLocks> held;
  pthread_atfork(
      [] {
        // Each page that they touch costs a fault on both sides, which a shell would notice.
        // With several threads, though, another may be about to open the device.
        if (uses_driver || __libc_single_threaded == 0) held = before_fork(os::kNever);
      },
      [] {
        if (held) after_fork(*std::exchange(held, {}), false);
      },
      [] {
        if (held) after_fork(*std::exchange(held, {}), true);
      });
}

bool follows_forks() { return following_forks; }

void start_process() {
  // Later, with more threads, this would take milliseconds.
  if (placement() != nullptr) os::accept_global_barriers();
  follow_forks();
  notice_thread_exit();
  if (is_hostile()) std::atexit(on_process_exit);
}

const fabric::Placement* placement() {
  const auto& found = ProcessState::instance().placement;
  return found ? &*found : nullptr;
}

void notice_thread_exit() {
  ProcessState& process = ProcessState::instance();
  pthread_setspecific(process.thread_exit, &process);
}

const fabric::Sessions& sessions() { return ProcessState::instance().sessions; }

bool is_hostile() { return ProcessState::instance().seed.has_value(); }

std::shared_ptr<Driver> current_driver() {
  ProcessState& process = ProcessState::instance();
  const std::lock_guard lock(process.mutex);
  return process.driver.lock();
}

std::shared_ptr<Driver> acquire_driver() {
  ProcessState& process = ProcessState::instance();
  require(process.placement.has_value(), "this program was not started by verbatim run", ENODEV);
  // Another library's constructor may come before ours.
  follow_forks();
  uses_driver = true;
  const std::lock_guard lock(process.mutex);
  std::shared_ptr<Driver> driver = process.driver.lock();
  if (!driver) {
    process.driver = driver =
        std::make_shared<Driver>(*process.placement, process.routes, process.seed);
    if (process.main_thread_left) driver->main_thread_left();
  }
  return driver;
}

ForkLocks before_fork(os::Time deadline) {
  if (os::ForkMutex::this_thread_is_in_one()) deadline = os::Clock::now();
  // Their holders allocate, and an allocator that we took for something else is locked by now.
  const auto take = [&](os::ForkMutex& mutex) {
    return mutex.try_lock_until(std::min(deadline, os::Clock::now() + kForkPatience));
  };
  return {take(ProcessState::instance().mutex), memory::SharedPages::before_fork(deadline),
          take(Registry::instance().mutex())};
}

void after_fork(ForkLocks held, bool in_child) {
  ProcessState& process = ProcessState::instance();
  if (held.objects) Registry::instance().mutex().unlock();
  if (held.pages) memory::SharedPages::after_fork(in_child);
  if (in_child) {
    // The parent's driver is never destroyed here: its mappings and its thread are not ours.
    alignas(std::shared_ptr<Driver>) static std::array<std::byte, sizeof process.driver> leak;
    const auto& parents = *new (leak.data()) std::shared_ptr<Driver>(process.driver.lock());
    if (parents) parents->disown_after_fork();
    // Nor is anything freed, since the allocator's own handler may not have run yet.
    std::construct_at(&process.driver);
    trace::forget_after_fork();
    device_files::forget_after_fork();
    process.main_thread_left = false;
    notice_thread_exit();
  }
  if (held.process) process.mutex.unlock();
}

}  // namespace verbatim::driver
