// A completion that reports an error defines only wr_id, status, qp_num and vendor_err.

#include "support/program.h"

namespace corpus {

// As in ofiwg/libfabric issue 5653.
PROGRAM(opcode_of_a_flushed_receive, kAlone) {
  Qp qp = side.loop().first;
  qp.receive();
  qp.fail();
  const ibv_wc completion = next_completion(qp.qp->recv_cq);
  if (!wrong && completion.status != IBV_WC_SUCCESS) return;
  expect(completion.opcode == IBV_WC_RECV);  // error: undefined-completion-field
}

// As in pytorch/tensorpipe pull 416.
PROGRAM(dispatch_on_the_opcode_of_a_failed_send, kAlone) {
  Qp qp = side.loop().first;
  qp.fail();
  qp.send({});
  ibv_wc completion;
  while (ibv_poll_cq(qp.qp->send_cq, 1, &completion) == 0) sched_yield();
  expect(completion.status == IBV_WC_WR_FLUSH_ERR && completion.qp_num == qp.qp->qp_num);
  if (!wrong) return;
  switch (completion.opcode) {  // error: undefined-completion-field
    case IBV_WC_SEND:
    case IBV_WC_RDMA_WRITE: break;
    default: expect(false);
  }
}

PROGRAM(lengths_summed_over_a_batch, kAlone) {
  Region source(side, allocate(10), 10), target(side, allocate(30), 30);
  auto [sender, receiver] = side.loop();
  for (size_t i = 0; i < 3; ++i) receiver.receive(target.bytes(10 * i, 10));
  sender.send(source);
  sender.await_sends();
  receiver.fail();
  ibv_wc batch[3];
  for (int count = 0; count < 3;) {
    count += ibv_poll_cq(receiver.qp->recv_cq, 3 - count, batch + count);
  }
  size_t total = 0;
  for (const ibv_wc& completion : batch) {
    if (!wrong && completion.status != IBV_WC_SUCCESS) continue;
    total += completion.byte_len;  // error: undefined-completion-field
  }
  expect(total <= 10);
}

// As clang compiles `status == wanted ? byte_len : 0`, with the load first.
PROGRAM(length_chosen_by_a_conditional_move, kAlone) {
  Qp qp = side.loop().first;
  qp.receive();
  qp.fail();
  const ibv_wc completion = next_completion(qp.qp->recv_cq);
  const ibv_wc_status wanted = wrong ? IBV_WC_WR_FLUSH_ERR : IBV_WC_SUCCESS;
  uint32_t length = 0;
  asm("cmp %1, %2; cmove %3, %0"  // error: undefined-completion-field
      : "+r"(length)
      : "r"(wanted), "m"(completion.status), "m"(completion.byte_len));
  expect(length == 0);
}

PROGRAM(opcode_read_from_an_extended_cq, kAlone) {
  ibv_cq_init_attr_ex wanted{.cqe = 4};
  ibv_cq_ex* cq = ibv_create_cq_ex(side.context, &wanted);
  Qp qp = side.loop({.receive_cq = ibv_cq_ex_to_cq(cq)}).first;
  qp.receive();
  qp.fail();
  ibv_poll_cq_attr attributes{};
  while (ibv_start_poll(cq, &attributes) != 0) sched_yield();
  if (wrong || cq->status == IBV_WC_SUCCESS) {
    expect(ibv_wc_read_opcode(cq) == IBV_WC_RECV);  // error: undefined-completion-field
  }
  ibv_end_poll(cq);
}

}  // namespace corpus
