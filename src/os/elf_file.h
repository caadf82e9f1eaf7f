#pragma once

#include <elf.h>

#include <string>
#include <vector>

#include "os/fd.h"

namespace verbatim::os {

/// What the loader would see of a program or a library. Whatever lies beyond the file's end, or
/// cannot be read, is taken for zeros, so any file will do.
class ElfFile {
 public:
  explicit ElfFile(Fd file) : file_(std::move(file)), header_(read_at<Elf64_Ehdr>(0)) {}

  bool is_elf() const;
  bool is_x86_64() const;
  /// The path of its loader. Empty if it has none.
  std::string interpreter() const;
  /// The names that its dynamic entries of one kind give, such as DT_NEEDED.
  std::vector<std::string> names(Elf64_Sxword tag) const;
  /// Up to a null byte, and at most as much as the kernel reads of a #! line.
  std::string text_at(uint64_t offset) const;

 private:
  template <class Record>
  Record read_at(uint64_t offset) const {
    Record record{};
    sys_retry(SYS_pread64, file_.get(), &record, sizeof record, offset);
    return record;
  }
  std::vector<Elf64_Phdr> segments(Elf64_Word type) const;
  std::vector<uint64_t> dynamic_values(Elf64_Sxword tag) const;

  Fd file_;
  Elf64_Ehdr header_;
};

}  // namespace verbatim::os
