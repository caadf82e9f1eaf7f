// Counts devices through a library that it opens at run time, as NCCL and plug-in hosts do.
// Usage: loader LIBRARY [deep]

#include <dlfcn.h>
#include <infiniband/verbs.h>

#include <cstdio>

int main(int argc, char** argv) {
  void* library = dlopen(argv[1], RTLD_NOW | (argc > 2 ? RTLD_DEEPBIND : 0));
  if (library == nullptr) {
    std::puts(dlerror());
    return 1;
  }
  void* list = dlsym(library, "list_devices");
  if (list == nullptr) list = dlvsym(library, "ibv_get_device_list", "IBVERBS_1.1");
  if (list == nullptr) return 1;
  int count = 0;
  reinterpret_cast<ibv_device** (*)(int*)>(list)(&count);
  std::printf("found %d\n", count);
}
