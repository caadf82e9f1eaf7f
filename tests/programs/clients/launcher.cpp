// Starts a program that lists the devices. It is linked statically.

#include <unistd.h>

int main() { return execlp("ibv_devices", "ibv_devices", nullptr); }
