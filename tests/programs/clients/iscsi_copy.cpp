// Writes one file to an iSCSI disk, and then saves what follows it there in another.
// Usage: iscsi_copy URL FILE_TO_WRITE FILE_TO_SAVE

#include <iscsi/iscsi.h>
#include <iscsi/scsi-lowlevel.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <vector>

namespace {

constexpr uint32_t kBlockBytes = 512;
constexpr uint32_t kMostBlocks = 512;  // libiscsi takes no more over iSER.

void require(bool holds, iscsi_context* session) {
  if (holds) return;
  std::printf("%s\n", iscsi_get_error(session));
  std::exit(1);
}

void finish(iscsi_context* session, scsi_task* task) {
  require(task != nullptr && task->status == SCSI_STATUS_GOOD, session);
  scsi_free_scsi_task(task);
}

/// Commands of growing sizes, since small ones carry their data and large ones use RDMA.
template <class Command>
void in_steps(std::vector<uint8_t>& data, Command command) {
  const auto total = static_cast<uint32_t>(data.size() / kBlockBytes);
  for (uint32_t block = 0, count = 0; block < total; block += count) {
    count = std::min({2 * count + 1, kMostBlocks, total - block});
    command(block, scsi_iovec{&data[size_t{block} * kBlockBytes], size_t{count} * kBlockBytes});
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  iscsi_context* session = iscsi_create_context("iqn.2000-01.invalid.verbatim:initiator");
  const iscsi_url* url = iscsi_parse_full_url(session, argv[1]);
  require(url != nullptr, session);
  iscsi_set_targetname(session, url->target);
  iscsi_set_session_type(session, ISCSI_SESSION_NORMAL);
  iscsi_set_noautoreconnect(session, 1);
  require(iscsi_full_connect_sync(session, url->portal, url->lun) == 0, session);

  std::ifstream source(argv[2], std::ios::binary);
  std::vector<uint8_t> data(std::istreambuf_iterator<char>(source), {});
  in_steps(data, [&](uint32_t block, scsi_iovec part) {
    finish(session, iscsi_write10_iov_sync(session, url->lun, block, nullptr, part.iov_len,
                                           kBlockBytes, 0, 0, 0, 0, 0, &part, 1));
  });
  const auto written = static_cast<uint32_t>(data.size() / kBlockBytes);
  in_steps(data, [&](uint32_t block, scsi_iovec part) {
    finish(session, iscsi_read10_iov_sync(session, url->lun, written + block, part.iov_len,
                                          kBlockBytes, 0, 0, 0, 0, 0, &part, 1));
  });
  std::ofstream(argv[3], std::ios::binary)
      .write(reinterpret_cast<char*>(data.data()), static_cast<std::streamsize>(data.size()));
  require(iscsi_logout_sync(session) == 0, session);
  iscsi_destroy_context(session);
}
