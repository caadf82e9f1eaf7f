#include "os/elf_file.h"

#include <array>
#include <cstring>

namespace verbatim::os {

bool ElfFile::is_elf() const { return std::memcmp(header_.e_ident, ELFMAG, SELFMAG) == 0; }

bool ElfFile::is_x86_64() const {
  return is_elf() && header_.e_ident[EI_CLASS] == ELFCLASS64 && header_.e_machine == EM_X86_64;
}

std::string ElfFile::text_at(uint64_t offset) const {
  const auto bytes = read_at<std::array<char, 256>>(offset);
  return {bytes.data(), strnlen(bytes.data(), bytes.size())};
}

std::vector<Elf64_Phdr> ElfFile::segments(Elf64_Word type) const {
  std::vector<Elf64_Phdr> found;
  for (uint64_t index = 0; is_x86_64() && index < header_.e_phnum; ++index) {
    const auto segment = read_at<Elf64_Phdr>(header_.e_phoff + index * header_.e_phentsize);
    if (segment.p_type == type) found.push_back(segment);
  }
  return found;
}

std::string ElfFile::interpreter() const {
  const std::vector<Elf64_Phdr> paths = segments(PT_INTERP);
  return paths.empty() ? "" : text_at(paths[0].p_offset);
}

std::vector<uint64_t> ElfFile::dynamic_values(Elf64_Sxword tag) const {
  std::vector<uint64_t> values;
  const std::vector<Elf64_Phdr> tables = segments(PT_DYNAMIC);
  for (uint64_t at = 0; !tables.empty() && at < tables[0].p_filesz; at += sizeof(Elf64_Dyn)) {
    const auto entry = read_at<Elf64_Dyn>(tables[0].p_offset + at);
    if (entry.d_tag == DT_NULL) break;
    if (entry.d_tag == tag) values.push_back(entry.d_un.d_val);
  }
  return values;
}

std::vector<std::string> ElfFile::names(Elf64_Sxword tag) const {
  std::vector<std::string> found;
  const std::vector<uint64_t> strings = dynamic_values(DT_STRTAB);
  for (const Elf64_Phdr& segment : segments(PT_LOAD)) {
    if (strings.empty() || strings[0] - segment.p_vaddr >= segment.p_filesz) continue;
    const uint64_t start = segment.p_offset + (strings[0] - segment.p_vaddr);
    for (const uint64_t place : dynamic_values(tag)) found.push_back(text_at(start + place));
    break;
  }
  return found;
}

}  // namespace verbatim::os
