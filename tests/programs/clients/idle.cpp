// Opens each device, says how many there were, and waits for its input to end.

#include <infiniband/verbs.h>

#include <cstdio>

int main() {
  int count = 0;
  ibv_device** devices = ibv_get_device_list(&count);
  for (int i = 0; i < count; ++i) {
    if (ibv_open_device(devices[i]) == nullptr) return 1;
  }
  std::printf("opened %d\n", count);
  if (std::fflush(stdout) != 0) return 1;
  while (std::getchar() != EOF) {
  }
}
