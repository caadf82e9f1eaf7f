#include "os/interfaces.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <pthread.h>

#include <cstring>
#include <memory>

namespace verbatim::os {

std::optional<std::vector<InterfaceAddress>> interface_addresses() {
  ifaddrs* list = nullptr;
  int cancellation = 0;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
  const int result = getifaddrs(&list);
  pthread_setcancelstate(cancellation, nullptr);
  if (result != 0) return std::nullopt;
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(list, freeifaddrs);
  std::vector<InterfaceAddress> addresses;
  for (; list != nullptr; list = list->ifa_next) {
    const int family = list->ifa_addr != nullptr ? list->ifa_addr->sa_family : AF_UNSPEC;
    std::array<uint8_t, 16> ip{};
    if (family == AF_INET6) {
      std::memcpy(ip.data(), &reinterpret_cast<sockaddr_in6*>(list->ifa_addr)->sin6_addr, 16);
    } else if (family == AF_INET) {
      ip[10] = ip[11] = 0xff;
      std::memcpy(&ip[12], &reinterpret_cast<sockaddr_in*>(list->ifa_addr)->sin_addr, 4);
    } else {
      continue;
    }
    addresses.push_back({ip, list->ifa_name, (list->ifa_flags & IFF_LOOPBACK) != 0});
  }
  return addresses;
}

}  // namespace verbatim::os
