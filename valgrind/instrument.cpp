// SPDX-License-Identifier: GPL-2.0-or-later
#include "instrument.h"

#include <algorithm>
#include <bit>

#include "accesses.h"
#include "opcodes.h"

extern "C" {
#include <libvex_guest_amd64.h>
}

namespace verbatim::observer {
namespace {

using trace::Accessed;

constexpr Int kStackPointer = offsetof(VexGuestAMD64State, guest_RSP);
constexpr Int kFramePointer = offsetof(VexGuestAMD64State, guest_RBP);

bool poison_expected;

IRExpr* number(uint64_t value) { return IRExpr_Const(IRConst_U64(value)); }
IRExpr* address_of(const void* own) { return number(reinterpret_cast<uint64_t>(own)); }

void explain_avx512(uint64_t address) {
  VG_(printf)
  ("verbatim: %s has an AVX-512 instruction, which the CPU observer cannot run; "
   "build it with -mno-avx512f\n",
   file_at(address).data());
}

/// Following the vectors of bulk work would cost several times the work, and they signal nothing.
struct BulkWork {
  BulkWork(const IRSB& block, uint64_t start) {
    bool loops = block.next->tag == Iex_Const && block.next->Iex.Const.con->Ico.U64 == start;
    bool stores = false;
    for (const IRStmt* statement : std::span(block.stmts, block.stmts_used)) {
      const auto& is = statement->Ist;
      stores |= statement->tag == Ist_Store;
      loops |=
          statement->tag == Ist_Exit && is.Exit.jk == Ijk_Boring && is.Exit.dst->Ico.U64 == start;
      computes |=
          statement->tag == Ist_IMark && is.IMark.len != 0 && Opcode(is.IMark.addr).is_arithmetic();
    }
    streams = loops && stores;
  }

  bool includes(Accessed::Type type) const {
    return streams || (computes && type == Accessed::kLoad);
  }

  bool streams = false;
  bool computes = false;
};

/// Copies one block, with our statements among its own. All operands are constants or temporaries.
class Instrumenter {
 public:
  Instrumenter(const IRSB& original, uint64_t start)
      : statements_(original.stmts, original.stmts_used),
        block_(deepCopyIRSBExceptStmts(&original)),
        start_(start),
        bulk_(original, start),
        in_library_(is_in_library(start)),
        // The loader's stores would order every two threads that call the same function.
        logs_(!in_library_ && !file_at(start).ends_with("/ld-linux-x86-64.so.2")) {}

  IRSB* run() {
    for (size_t index = 0; index < statements_.size(); ++index) {
      IRStmt* statement = statements_[index];
      if (statement->tag == Ist_IMark) {
        const bool first = instruction_ == 0;
        note_instruction(index);
        add(statement);
        if (first && in_library_) enter_library();
        continue;
      }
      if (statement->tag == Ist_Exit) save_log_end();
      if (logs_ && instruction_ != 0 && !skips_instruction_) {
        add_logged(statement);
      } else {
        add(statement);
      }
    }
    end_block();
    return block_;
  }

 private:
  void add(IRStmt* statement) { addStmtToIRSB(block_, statement); }
  IRType type_of(const IRExpr* value) const { return typeOfIRExpr(block_->tyenv, value); }

  IRExpr* compute(IRExpr* value) {
    const IRTemp name = newIRTemp(block_->tyenv, type_of(value));
    add(IRStmt_WrTmp(name, value));
    return IRExpr_RdTmp(name);
  }
  IRExpr* compute(IROp op, IRExpr* a) { return compute(IRExpr_Unop(op, a)); }
  IRExpr* compute(IROp op, IRExpr* a, IRExpr* b) { return compute(IRExpr_Binop(op, a, b)); }
  IRExpr* load(IRType type, IRExpr* from) { return compute(IRExpr_Load(Iend_LE, type, from)); }
  void store(IRExpr* to, IRExpr* value) { add(IRStmt_Store(Iend_LE, to, value)); }
  IRExpr* stack_pointer() { return compute(IRExpr_Get(kStackPointer, Ity_I64)); }

  IRExpr* log_end() {
    if (log_end_ == nullptr) log_end_ = load(Ity_I64, address_of(&access_log.end));
    return log_end_;
  }
  void save_log_end() {
    if (std::exchange(log_end_moved_, false)) store(address_of(&access_log.end), log_end_);
  }
  IRExpr* log_exceeds(size_t entries) {
    return compute(Iop_CmpLT64U, address_of(&access_log.entries[entries]), log_end());
  }

  IRExpr* look_up(const PageFilter& filter, IRExpr* address) {
    IRExpr* low = compute(Iop_32Uto64, compute(Iop_64to32, address));
    IRExpr* page = compute(Iop_Shr64, low, IRExpr_Const(IRConst_U8(kPageShift)));
    return compute(Iop_8Uto64, load(Ity_I8, compute(Iop_Add64, page, address_of(&filter))));
  }

  /// Calls a function that may unwind the stack and empty the log.
  void call_if(IRExpr* condition, void (*function)(uint64_t, uint64_t, uint64_t),
               uint64_t instruction, IRExpr* stack, IRExpr* last) {
    save_log_end();
    IRDirty* call = unsafeIRDirty_0_N(0, "observer", reinterpret_cast<void*>(function),
                                      mkIRExprVec_3(number(instruction), stack, last));
    call->guard = condition;
    call->nFxState = 1;
    call->fxState[0] = {Ifx_Read, kStackPointer, kFramePointer + sizeof(uint64_t) - kStackPointer,
                        0, 0};
    call->mFx = Ifx_Modify;
    call->mAddr = address_of(&access_log.end);
    call->mSize = sizeof(uint64_t);
    add(IRStmt_Dirty(call));
    log_end_ = nullptr;
  }

  void note_instruction(size_t index) {
    const auto& mark = statements_[index]->Ist.IMark;
    instruction_ = mark.addr;
    next_instruction_ = mark.addr + mark.len;
    skips_instruction_ = mark.len == 0 || Opcode(mark.addr).keeps_frames();
    zeroed_register_ = -1;
    is_atomic_ = false;
    while (++index < statements_.size() && statements_[index]->tag != Ist_IMark) {
      is_atomic_ |= statements_[index]->tag == Ist_CAS;
    }
  }

  void enter_library() {
    IRExpr* stack = stack_pointer();
    call_if(log_exceeds(0), read_log, start_, stack, number(start_));
    IRExpr* entry = load(Ity_I64, address_of(&library_entry));
    store(address_of(&library_entry),
          compute(IRExpr_ITE(compute(Iop_CmpLT64U, entry, stack), stack, entry)));
  }

  /// The call or the return has been made, so the stack pointer is put back for the unwinder.
  void end_block() {
    save_log_end();
    if (block_->jumpkind == Ijk_Call && logs_) {
      call_if(log_exceeds(0), read_log, instruction_,
              compute(Iop_Add64, stack_pointer(), number(8)), number(next_instruction_));
    } else if (block_->jumpkind == Ijk_Ret) {
      IRExpr* stack = stack_pointer();
      call_if(log_exceeds(0), read_log, instruction_, compute(Iop_Sub64, stack, number(8)),
              block_->next);
      IRExpr* entry = load(Ity_I64, address_of(&library_entry));
      store(address_of(&library_entry),
            compute(IRExpr_ITE(compute(Iop_CmpLT64U, entry, stack), number(0), entry)));
    } else if (block_->jumpkind == Ijk_ClientReq && !in_library_ &&
               !file_at(start_).ends_with("/vgpreload_core-amd64-linux.so")) {
      // Some libraries behave differently if they find that they are under Valgrind.
      block_->jumpkind = Ijk_Boring;
    } else if (block_->jumpkind == Ijk_NoDecode && Opcode(instruction_).is_avx512()) {
      add(IRStmt_Dirty(unsafeIRDirty_0_N(0, "explain", reinterpret_cast<void*>(explain_avx512),
                                         mkIRExprVec_1(number(instruction_)))));
    }
  }

  void log(IRExpr* address, Int width, Accessed::Type type, bool synchronises,
           IRExpr* condition = nullptr) {
    if (!std::exchange(made_room_, true)) {
      call_if(log_exceeds(AccessLog::kEntries / 2), read_log, instruction_, stack_pointer(),
              number(instruction_));
    }
    const Instruction instruction{instruction_, static_cast<uint64_t>(width), type, synchronises,
                                  is_atomic_ && type == Accessed::kLoad};
    IRExpr* step = look_up(synchronises ? filters.synchronising : filters.registered, address);
    if (condition != nullptr) step = compute(IRExpr_ITE(condition, step, number(0)));
    IRExpr* entry = log_end();
    store(entry, address);
    store(compute(Iop_Add64, entry, number(offsetof(LogEntry, instruction))),
          number(std::bit_cast<uint64_t>(instruction)));
    log_end_ = compute(Iop_Add64, entry, step);
    log_end_moved_ = true;
    if (synchronises && type != Accessed::kLoad) {
      call_if(compute(Iop_CmpNE64, look_up(filters.shared, address), number(0)), read_log,
              instruction_, stack_pointer(), number(instruction_));
    }
  }

  void log(IRExpr* address, IRType value, Accessed::Type type, IRExpr* condition = nullptr) {
    const bool integer = value >= Ity_I8 && value <= Ity_I64 && !Opcode(instruction_).is_vector();
    log(address, sizeofIRType(value), type, integer || !bulk_.includes(type), condition);
  }

  void check_for_poison(IRExpr* word) {
    constexpr uint64_t kCompletionBytes = 48;
    IRExpr* value = compute(Iop_32Uto64, word);
    IRExpr* offset = compute(Iop_Sub64, value, number(trace::kPoison));
    call_if(compute(Iop_CmpLT64U, offset, number(kCompletionBytes)), report_poison, instruction_,
            stack_pointer(), value);
  }

  /// Whether a conditional move in this block takes the value, resized or not, as a choice.
  bool is_choice(IRTemp value) const {
    const auto is_it = [=](const IRExpr* operand) {
      return operand->tag == Iex_RdTmp && operand->Iex.RdTmp.tmp == value;
    };
    return std::ranges::any_of(statements_, [&](const IRStmt* statement) {
      if (statement->tag != Ist_WrTmp) return false;
      const auto [result, data] = statement->Ist.WrTmp;
      if (data->tag == Iex_ITE) return is_it(data->Iex.ITE.iftrue) || is_it(data->Iex.ITE.iffalse);
      return is_it(data->tag == Iex_Unop ? data->Iex.Unop.arg : data) && is_choice(result);
    });
  }

  /// Wider loads copy fields without using them. A narrower one is part of its aligned word. A
  /// compiler may load a field early for a conditional move, which uses it only by choosing it.
  void check_use(IRTemp result, const IRExpr& data) {
    const IRType type = type_of(&data);
    if (data.tag == Iex_Load && type >= Ity_I8 && type <= Ity_I32) {
      if (is_choice(result)) {
        has_unchecked_choice_ = true;
      } else {
        check_for_poison(load(Ity_I32, compute(Iop_And64, data.Iex.Load.addr, number(~3ULL))));
      }
    } else if (data.tag == Iex_ITE && has_unchecked_choice_ && !is_choice(result)) {
      if (type == Ity_I32) check_for_poison(IRExpr_RdTmp(result));
      if (type == Ity_I64) check_for_poison(compute(Iop_64to32, IRExpr_RdTmp(result)));
    }
  }

  /// Valgrind loads a scalar by zeroing a vector register and then setting its low lane. Reading
  /// that back stalls the processor, which takes most of a floating-point loop's time.
  IRStmt* set_whole_register(IRStmt* put) {
    const auto [offset, value] = put->Ist.Put;
    const IRType type = type_of(value);
    const bool zeroes =
        type == Ity_V128 && value->tag == Iex_Const && value->Iex.Const.con->Ico.V128 == 0;
    if (std::exchange(zeroed_register_, zeroes ? offset : -1) != offset ||
        (type != Ity_I32 && type != Ity_I64))
      return put;
    return IRStmt_Put(offset, compute(type == Ity_I64 ? Iop_64UtoV128 : Iop_32UtoV128, value));
  }

  void add_logged(IRStmt* statement) {
    const auto& is = statement->Ist;
    if (statement->tag == Ist_Put) return add(set_whole_register(statement));
    if (statement->tag == Ist_WrTmp) {
      const IRExpr& data = *is.WrTmp.data;
      add(statement);
      if (data.tag == Iex_Load) log(data.Iex.Load.addr, data.Iex.Load.ty, Accessed::kLoad);
      if (poison_expected) check_use(is.WrTmp.tmp, data);
      return;
    }
    if (statement->tag == Ist_CAS) {
      const IRCAS& swap = *is.CAS.details;
      const Int width = sizeofIRType(type_of(swap.dataLo)) * (swap.dataHi != nullptr ? 2 : 1);
      log(swap.addr, width, Accessed::kAtomic, true);
      add(statement);
      // Another process may have stored since the stamp was looked at.
      return log(swap.addr, width, Accessed::kLoad, true);
    }
    if (statement->tag == Ist_Store) {
      log(is.Store.addr, type_of(is.Store.data), Accessed::kStore);
    } else if (statement->tag == Ist_StoreG) {
      const IRStoreG& masked = *is.StoreG.details;
      log(masked.addr, sizeofIRType(type_of(masked.data)), Accessed::kStore, false, masked.guard);
    } else if (statement->tag == Ist_LoadG) {
      const IRLoadG& masked = *is.LoadG.details;
      IRType widened{};
      IRType loaded{};
      typeOfIRLoadGOp(masked.cvt, &widened, &loaded);
      log(masked.addr, sizeofIRType(loaded), Accessed::kLoad, false, masked.guard);
    } else if (statement->tag == Ist_Dirty && is.Dirty.details->mFx != Ifx_None) {
      const IRDirty& call = *is.Dirty.details;
      log(call.mAddr, call.mSize, call.mFx == Ifx_Read ? Accessed::kLoad : Accessed::kStore, false,
          call.guard);
    }
    add(statement);
  }

  std::span<IRStmt*> statements_;
  IRSB* block_;
  uint64_t start_;
  BulkWork bulk_;
  bool in_library_;
  bool logs_;
  IRExpr* log_end_ = nullptr;
  bool log_end_moved_ = false;
  bool made_room_ = false;
  bool has_unchecked_choice_ = false;

  uint64_t instruction_ = 0;
  uint64_t next_instruction_ = 0;
  bool skips_instruction_ = false;
  bool is_atomic_ = false;
  Int zeroed_register_ = -1;
};

}  // namespace

IRSB* instrument(VgCallbackClosure* /*closure*/, IRSB* block, const VexGuestLayout* /*layout*/,
                 const VexGuestExtents* extents, const VexArchInfo* /*host*/, IRType /*guest_word*/,
                 IRType /*host_word*/) {
  return Instrumenter(*block, extents->base[0]).run();
}

void expect_poison() {
  if (!std::exchange(poison_expected, true))
    VG_(discard_translations_safely)(1, ~SizeT{1}, "verbatim");
}

}  // namespace verbatim::observer
