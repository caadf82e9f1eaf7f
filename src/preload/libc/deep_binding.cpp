#include "preload/libc/deep_binding.h"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "os/elf_file.h"

namespace verbatim::preload {
namespace {

/// The directories in which dlopen looks on behalf of the code at `caller`.
std::vector<std::string> search_path_of(const void* caller) {
  Dl_info symbol;
  void* object = nullptr;
  Dl_serinfo size;
  if (dladdr1(caller, &symbol, &object, RTLD_DL_LINKMAP) == 0 ||
      dlinfo(object, RTLD_DI_SERINFOSIZE, &size) != 0) {
    return {};
  }
  std::vector<Dl_serinfo> list(size.dls_size / sizeof size + 1, size);
  dlinfo(object, RTLD_DI_SERINFO, list.data());
  std::vector<std::string> directories;
  for (const Dl_serpath& entry : std::span(&list[0].dls_serpath[0], size.dls_cnt)) {
    directories.emplace_back(entry.dls_name);
  }
  return directories;
}

os::Fd open_library(const std::string& name, const void* caller) {
  if (name.find('/') != std::string::npos) return os::Fd(os::open_raw(name.c_str(), O_RDONLY));
  for (std::string& path : search_path_of(caller)) {
    os::Fd file(os::open_raw(path.append("/").append(name).c_str(), O_RDONLY));
    if (file) return file;
  }
  return {};
}

bool is_rdma_library(std::string_view name) {
  return name.starts_with("libibverbs.so") || name.starts_with("librdmacm.so") ||
         name.starts_with("libibumad.so");
}

}  // namespace

void warn_if_deep_binding_hides_device(const char* name, const void* caller) noexcept {
  try {
    const os::ElfFile library(open_library(name, caller));
    if (std::ranges::none_of(library.names(DT_NEEDED), is_rdma_library)) return;
    dprintf(STDERR_FILENO,
            "verbatim: %s will find no RDMA device: it is opened with RTLD_DEEPBIND\n", name);
  } catch (const std::bad_alloc&) {
    // dlopen is about to report the shortage itself.
  }
}

}  // namespace verbatim::preload
