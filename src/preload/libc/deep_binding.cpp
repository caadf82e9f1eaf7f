#include "preload/libc/deep_binding.h"

#include <dlfcn.h>
#include <elf.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "os/fd.h"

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

/// Reads zeros where the file ends, which end each of the walks below.
template <class Record>
Record read_record(const os::Fd& file, uint64_t table, uint64_t index = 0) {
  Record record{};
  os::sys(SYS_pread64, file.get(), &record, sizeof record, table + index * sizeof record);
  return record;
}

bool is_rdma_library(std::string_view name) {
  return name.starts_with("libibverbs.so") || name.starts_with("librdmacm.so") ||
         name.starts_with("libibumad.so");
}

bool links_rdma_library(const os::Fd& file) {
  const auto header = read_record<Elf64_Ehdr>(file, 0);
  for (unsigned section = 0; section < header.e_shnum; ++section) {
    const auto dynamic = read_record<Elf64_Shdr>(file, header.e_shoff, section);
    if (dynamic.sh_type != SHT_DYNAMIC) continue;
    const auto strings = read_record<Elf64_Shdr>(file, header.e_shoff, dynamic.sh_link);
    for (uint64_t index = 0;; ++index) {
      const auto entry = read_record<Elf64_Dyn>(file, dynamic.sh_offset, index);
      if (entry.d_tag == DT_NULL) return false;
      if (entry.d_tag != DT_NEEDED) continue;
      const auto name =
          read_record<std::array<char, 16>>(file, strings.sh_offset + entry.d_un.d_val);
      if (is_rdma_library({name.data(), name.size()})) return true;
    }
  }
  return false;
}

}  // namespace

void warn_if_deep_binding_hides_device(const char* name, const void* caller) noexcept {
  try {
    if (!links_rdma_library(open_library(name, caller))) return;
    dprintf(STDERR_FILENO,
            "verbatim: %s will find no RDMA device: it is opened with RTLD_DEEPBIND\n", name);
  } catch (const std::bad_alloc&) {
    // dlopen is about to report the shortage itself.
  }
}

}  // namespace verbatim::preload
