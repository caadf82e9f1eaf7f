// A plug-in for loader.cpp that is linked with the stock libibverbs.

#include <infiniband/verbs.h>

extern "C" [[gnu::visibility("default")]] ibv_device** list_devices(int* count) {
  return ibv_get_device_list(count);
}
