// What a peer becomes by exec: a program that has other memory at a registered address.
// Usage: bystander ADDRESS SOCKET. It fails if that memory changes between two messages.

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>

int main(int /*argc*/, char** argv) {
  void* address = reinterpret_cast<void*>(std::strtoull(argv[1], nullptr, 10));
  const int socket = std::atoi(argv[2]);
  char message = 0;
  const bool met = mmap(address, 4096, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == address &&
                   write(socket, &message, 1) == 1 && read(socket, &message, 1) == 1;
  return met && *static_cast<const uint64_t*>(address) == 0 ? 0 : 1;
}
