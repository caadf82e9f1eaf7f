// Scenes for the CPU observer. Each registers one region, which test_observer.py counts from.
//
// Usage: observed SCENE...

#include <fcntl.h>
#include <infiniband/verbs.h>
#include <netinet/in.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <random>
#include <string_view>
#include <thread>

#define MUST(condition) \
  if (!(condition)) std::fprintf(stderr, "line %d: %s\n", __LINE__, #condition), std::abort()

namespace {

constexpr size_t kPage = 4096;
ibv_pd* domain;

char* map(size_t bytes, int flags = MAP_PRIVATE, void* where = nullptr) {
  return static_cast<char*>(
      mmap(where, bytes, PROT_READ | PROT_WRITE, flags | MAP_ANONYMOUS, -1, 0));
}

void open_device() {
  ibv_device** devices = ibv_get_device_list(nullptr);
  domain = ibv_alloc_pd(ibv_open_device(devices[0]));
  MUST(domain != nullptr);
}

ibv_mr* enrol(char* start, size_t bytes) {
  ibv_mr* region = ibv_reg_mr(domain, start, bytes, unsigned{IBV_ACCESS_LOCAL_WRITE});
  MUST(region != nullptr);
  return region;
}

void edges() {
  char* base = map(2 * kPage) + kPage;
  ibv_mr* region = enrol(base, 100);
  base[-1] = base[100] = 1;
  *reinterpret_cast<volatile uint64_t*>(base - 3) = 1;
  *reinterpret_cast<volatile uint64_t*>(base + 97) = 1;
  base[50] = 1;  // The line that the test looks for.
  __atomic_fetch_add(reinterpret_cast<uint64_t*>(base + 64), 1, __ATOMIC_RELAXED);
  ibv_dereg_mr(region);
  base[20] = 1;
}

void loops() {
  constexpr size_t kBytes = 1 << 20;
  char* base = map(2 * kBytes);
  enrol(base, 2 * kBytes);
  std::memcpy(base + 1, base + kBytes + 3, kBytes - 5);
  for (int round = 0; round < 1'000'000; ++round) MUST(static_cast<volatile char*>(base)[0] == 0);
}

void strings() {
  char* base = map(kPage);
  std::strcpy(base, "verbs");
  enrol(base, kPage);
  MUST(std::strlen(base) == 5 && std::memcmp(base, "verbose", 5) > 0);
  MUST(std::strchr(base, 'x') == nullptr && std::strcmp(base, "verbs") == 0);
  MUST(std::memchr(base, 'x', 6) == nullptr && std::strstr(base, "bs") == base + 3);
}

/// Prints a digest of what the functions that the observer replaces give for random arguments.
void libc() {
  std::minstd_rand random(1);
  uint64_t digest = 0;
  const auto note = [&](int64_t value) { digest = digest * 1'000'003 + value; };
  for (int round = 0; round < 2000; ++round) {
    char text[256]{};
    for (char& letter : text) letter = "abAB\xe9"[random() % (round % 5 + 1)];
    char* a = text + random() % 20;
    char* b = text + 128 + random() % 20;
    a[random() % 40] = b[random() % (round % 2 == 0 ? 40 : 4)] = 0;
    const size_t n = random() % 45;
    const char c = "abB\xe9"[random() % 5];
    const auto at = [&](const void* place) {
      note(place != nullptr ? static_cast<const char*>(place) - text : -1);
    };
    const auto sign = [&](int order) { note(order > 0 ? 1 : order < 0 ? -1 : 0); };
    note(strlen(a)), note(strnlen(a, n)), note(strspn(a, b)), note(strcspn(a, b));
    at(strchr(a, c)), at(strchrnul(a, c)), at(strrchr(a, c)), at(strpbrk(a, b)), at(strstr(a, b));
    at(memchr(a, c, n)), at(memrchr(a, c, n)), at(rawmemchr(a, 0));
    sign(strcmp(a, b)), sign(strncmp(a, b, n)), sign(memcmp(a, b, n));
    sign(strcasecmp(a, b)), sign(strncasecmp(a, b, n));
    const std::function<void*()> changes[] = {
        [&] { return strcpy(a, b); },     [&] { return stpcpy(a, b); },
        [&] { return strncpy(a, b, n); }, [&] { return stpncpy(a, b, n); },
        [&] { return strcat(a, b); },     [&] { return strncat(a, b, n); },
        [&] { return memcpy(a, b, n); },  [&] { return mempcpy(a, b, n); },
        [&] { return memset(a, c, n); },  [&] { return memmove(a, text + 10, n); }};
    at(changes[random() % std::size(changes)]());
    for (const char letter : text) note(letter);
  }
  std::fprintf(stderr, "digest %lx\n", digest);
}

void system_calls() {
  char* base = map(kPage) + 100;
  enrol(base, 100);
  int ends[2];
  MUST(pipe(ends) == 0 && write(ends[1], base - 10, 30) == 30 &&
       read(ends[0], base + 80, 99) == 30);
}

void mappings() {
  char* base = map(5 * kPage);
  enrol(base, 4 * kPage);
  madvise(base, kPage, MADV_DONTNEED);
  map(kPage, MAP_PRIVATE | MAP_FIXED, base + kPage);
  munmap(base + 2 * kPage, kPage);
  munmap(base + 4 * kPage, kPage);
  mremap(base + 3 * kPage, kPage, kPage, MREMAP_MAYMOVE | MREMAP_FIXED, map(kPage));
}

/// The handler makes the page writable, and the loop must then go on where it was.
void faults() {
  constexpr size_t kWords = 8 * kPage / sizeof(uint64_t);
  auto* words = reinterpret_cast<uint64_t*>(map(8 * kPage));
  enrol(reinterpret_cast<char*>(words), 8 * kPage);
  struct sigaction action {};
  action.sa_flags = SA_SIGINFO;
  action.sa_sigaction = [](int /*signal*/, siginfo_t* fault, void* /*context*/) {
    const auto page = reinterpret_cast<uintptr_t>(fault->si_addr) / kPage * kPage;
    mprotect(reinterpret_cast<void*>(page), kPage, PROT_READ | PROT_WRITE);
  };
  sigaction(SIGSEGV, &action, nullptr);
  mprotect(words, 8 * kPage, PROT_READ);
  for (size_t index = 0; index < kWords; ++index) words[index] = index;
  for (size_t index = 0; index < kWords; ++index) MUST(words[index] == index);
}

// In each of the rest one side stores to byte 0, signals, and stores to byte 16. The other waits,
// and stores to byte 32.

struct Signal {
  std::function<void()> give;
  std::function<void()> await;
};

void two_sides(bool forks, const Signal& signal) {
  char* base = map(kPage);
  const auto first = [&] {
    base[0] = 1;
    signal.give();
    base[16] = 1;
  };
  if (forks) {
    const pid_t child = fork();
    if (child == 0) open_device();
    enrol(base, kPage);
    if (child == 0) first(), _exit(0);
    signal.await();
    base[32] = 1;
    waitpid(child, nullptr, 0);
  } else {
    enrol(base, kPage);
    std::thread thread(first);
    signal.await();
    base[32] = 1;
    thread.join();
  }
  base[48] = 1;
}

Signal through(int to, int from) {
  return {[=] { MUST(write(to, "!", 1) == 1); },
          [=] {
            char byte = 0;
            MUST(read(from, &byte, 1) == 1);
          }};
}

Signal through_tcp() {
  sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
  auto* name = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  const int listener = socket(AF_INET, SOCK_STREAM, 0);
  const int caller = socket(AF_INET, SOCK_STREAM, 0);
  MUST(bind(listener, name, size) == 0 && listen(listener, 1) == 0);
  MUST(getsockname(listener, name, &size) == 0 && connect(caller, name, size) == 0);
  return through(caller, accept(listener, nullptr, nullptr));
}

Signal signal_by(std::string_view way, bool forks) {
  char* memory = map(kPage, forks ? MAP_SHARED : MAP_PRIVATE);
  int ends[2];
  if (way == "flag") {
    auto* flag = reinterpret_cast<volatile int*>(memory);
    return {[=] { *flag = 1; },
            [=] {
              while (*flag == 0) sched_yield();
            }};
  }
  if (way == "semaphore") {
    auto* semaphore = reinterpret_cast<sem_t*>(memory);
    sem_init(semaphore, forks ? 1 : 0, 0);
    return {[=] { sem_post(semaphore); }, [=] { sem_wait(semaphore); }};
  }
  if (way == "pipe" && pipe(ends) == 0) return through(ends[1], ends[0]);
  if (way == "unix" && socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0)
    return through(ends[1], ends[0]);
  if (way == "tcp") return through_tcp();
  if (way == "file") {
    const char* name = forks ? "process-ready" : "thread-ready";
    return {[=] { creat(name, 0600); },
            [=] {
              while (access(name, F_OK) != 0) sched_yield();
            }};
  }
  MUST(way == "sleep");
  return {[] {}, [] { usleep(50'000); }};
}

}  // namespace

int main(int argc, char** argv) {
  open_device();
  const std::pair<std::string_view, void (*)()> scenes[] = {
      {"edges", edges},       {"loops", loops},   {"strings", strings},          {"libc", libc},
      {"mappings", mappings}, {"faults", faults}, {"system-calls", system_calls}};
  for (int index = 1; index < argc; ++index) {
    const std::string_view name = argv[index];
    for (const auto& [known, play] : scenes) {
      if (name == known) play();
    }
    if (name == "avx-512") asm volatile("vpxord %%zmm1, %%zmm1, %%zmm1" ::: "xmm1");
    if (const size_t colon = name.find(':'); colon != name.npos) {
      const bool forks = name.starts_with("process");
      two_sides(forks, signal_by(name.substr(colon + 1), forks));
    }
  }
}
