// SPDX-License-Identifier: GPL-2.0-or-later
// The code is run for a few blocks on made-up numbers, down both sides of each branch. Equal
// numbers then stand for equal values. It waits if just one side of a test leads to the same test
// again.

#include "lookahead.h"

#include <algorithm>

extern "C" {
#include <libvex_guest_amd64.h>
}

namespace verbatim::observer {
namespace {

using trace::Accessed;
using trace::mix;

struct Value {
  uint64_t number;
  bool from_word;
  /// The number is the real one.
  bool exact;
};

/// Unoptimised code tests constants: the outcome of `a && b`, or an atomic's memory order.
std::optional<uint64_t> fold(IROp op, uint64_t a, uint64_t b) {
  const auto is_in = [=](IROp narrowest, IROp widest) { return narrowest <= op && op <= widest; };
  if (is_in(Iop_Add8, Iop_Add64)) return a + b;
  if (is_in(Iop_Sub8, Iop_Sub64)) return a - b;
  if (is_in(Iop_And8, Iop_And64)) return a & b;
  if (is_in(Iop_CmpEQ8, Iop_CmpEQ64)) return a == b;
  if (is_in(Iop_CmpNE8, Iop_CmpNE64)) return a != b;
  if (op == Iop_CmpLT32U || op == Iop_CmpLT64U) return a < b;
  return std::nullopt;
}

Value exact_result(IROp op, uint64_t number) {
  IRType type{};
  IRType operand{};
  typeOfPrimop(op, &type, &operand, &operand, &operand, &operand);
  const int bits = type == Ity_I1 ? 1 : 8 * sizeofIRType(type);
  return {number & UINT64_MAX >> (64 - bits), false, true};
}

/// Good until the next call. Null if there is no code there.
const IRSB* decode(uint64_t address) {
  constexpr uint64_t kLongestBlock = 1024;
  if (!VG_(am_is_valid_for_client)(address, 1, VKI_PROT_EXEC) ||
      !VG_(am_is_valid_for_client)(address, kLongestBlock, VKI_PROT_READ)) {
    return nullptr;
  }
  VexGuestExtents extents{};
  VexTranslateArgs job{};
  VG_(machine_get_VexArchInfo)(&job.arch_guest, &job.archinfo_guest);
  job.arch_host = job.arch_guest;
  job.archinfo_host = job.archinfo_guest;
  job.abiinfo_both.guest_stack_redzone_size = VG_STACK_REDZONE_SZB;
  job.abiinfo_both.guest_amd64_assume_fs_is_const = True;
  job.guest_bytes = reinterpret_cast<const UChar*>(address);
  job.guest_bytes_addr = address;
  job.guest_extents = &extents;
  job.chase_into_ok = [](void*, Addr) { return False; };
  job.needs_self_check = [](void*, VexRegisterUpdates*, const VexGuestExtents*) { return 0U; };
  job.disp_cp_xassisted = &job;  // It must be set, and is not used.
  VexTranslateResult result{};
  VexRegisterUpdates updates = VexRegUpdSpAtMemAccess;
  return LibVEX_FrontEnd(&job, &result, &updates);
}

/// Where the call that returns to an address went. Zero unless it is a direct one.
uint64_t callee_before(uint64_t return_address) {
  struct [[gnu::packed]] DirectCall {
    uint8_t opcode;
    int32_t distance;
  };
  const uint64_t start = return_address - sizeof(DirectCall);
  if (!VG_(am_is_valid_for_client)(start, sizeof(DirectCall), VKI_PROT_READ)) return 0;
  const auto& call = *reinterpret_cast<const DirectCall*>(start);
  return call.opcode == 0xe8 ? return_address + call.distance : 0;
}

/// One way through the code, from the load on.
class Path {
 public:
  struct Branch {
    uint64_t instruction;
    Value condition;
    std::array<uint64_t, 2> sides;
  };

  explicit Path(const Stack& load) : stack_(load), next_(load.frames[0]) {
    for (Value& value : registers_) value = made_up();
  }

  Path along(uint64_t side) const {
    Path path = *this;
    path.next_ = side;
    return path;
  }
  bool has_ended() const { return next_ == 0; }

  std::optional<Branch> run_block() {
    const IRSB* block = decode(std::exchange(next_, 0));
    if (block == nullptr) return std::nullopt;
    temporaries_ = static_cast<Value*>(LibVEX_Alloc(block->tyenv->types_used * sizeof(Value)));
    const IRExpr* target = block->next;
    const uint64_t direct = target->tag == Iex_Const ? target->Iex.Const.con->Ico.U64 : 0;
    std::optional<Branch> branch;
    uint64_t after = 0;
    for (const IRStmt* statement : std::span(block->stmts, block->stmts_used)) {
      const auto& is = statement->Ist;
      if (statement->tag == Ist_IMark) {
        // Valgrind unrolls a short loop.
        if (branch) return branch->sides[1] = is.IMark.addr, branch;
        instruction_ = is.IMark.addr;
        after = is.IMark.addr + is.IMark.len;
      } else if (statement->tag == Ist_Exit && is.Exit.jk == Ijk_Boring) {
        const Value guard = evaluate(is.Exit.guard);
        const uint64_t taken = is.Exit.dst->Ico.U64;
        if (guard.exact && guard.number != 0) return next_ = taken, std::nullopt;
        if (!guard.exact) branch = {instruction_, guard, {taken, direct}};
      } else {
        execute(*statement);
      }
    }
    next_ = follow(block->jumpkind, direct, after);
    return branch;
  }

 private:
  struct Stored {
    uint64_t address;
    Value value;
  };

  Value made_up() { return {mix(mix(++made_up_))}; }
  Value& register_at(Int offset) { return registers_[offset / sizeof(uint64_t)]; }

  /// Only calls of the functions that lead to the load are entered.
  uint64_t follow(IRJumpKind kind, uint64_t direct, uint64_t after) {
    const auto return_address = [&] { return stack_.frames[frame_] + 1; };
    if (kind == Ijk_Ret) return ++frame_ < stack_.depth ? return_address() : 0;
    if (kind != Ijk_Call) return kind == Ijk_NoDecode ? 0 : direct;
    if (frame_ > 0 && direct != 0 && direct == callee_before(return_address())) {
      stack_.frames[frame_--] = after - 1;
      return direct;
    }
    register_at(offsetof(VexGuestAMD64State, guest_RSP)).number += sizeof(uint64_t);
    register_at(offsetof(VexGuestAMD64State, guest_RAX)) = made_up();
    return after;
  }

  void execute(const IRStmt& statement) {
    const auto& is = statement.Ist;
    switch (statement.tag) {
      case Ist_WrTmp: temporaries_[is.WrTmp.tmp] = evaluate(is.WrTmp.data); break;
      case Ist_Put: register_at(is.Put.offset) = evaluate(is.Put.data); break;
      case Ist_Store:
        std::shift_right(stored_.begin(), stored_.end(), 1);
        stored_[0] = {evaluate(is.Store.addr).number, evaluate(is.Store.data)};
        break;
      case Ist_CAS: temporaries_[is.CAS.details->oldLo] = made_up(); break;
      case Ist_LoadG: temporaries_[is.LoadG.details->dst] = made_up(); break;
      case Ist_Dirty:
        if (const IRTemp result = is.Dirty.details->tmp; result != IRTemp_INVALID) {
          temporaries_[result] = made_up();
        }
        break;
      default: break;
    }
  }

  Value load(uint64_t address) {
    if (instruction_ == stack_.frames[0]) word_ = address;
    const auto* stored = std::ranges::find(stored_, address, &Stored::address);
    return stored != stored_.end() ? stored->value : Value{mix(mix(address)), address == word_};
  }

  Value combine(Value sum, const IRExpr* operand) {
    const Value value = evaluate(operand);
    return {mix(mix(sum.number) ^ value.number), sum.from_word || value.from_word};
  }

  /// Addresses need real sums.
  Value apply(IROp op, const IRExpr* left, const IRExpr* right) {
    const Value a = evaluate(left);
    const Value b = evaluate(right);
    if (a.exact && b.exact) {
      if (const auto result = fold(op, a.number, b.number)) return exact_result(op, *result);
    }
    if (op == Iop_Add64) return {a.number + b.number, a.from_word || b.from_word};
    if (op == Iop_Sub64) return {a.number - b.number, a.from_word || b.from_word};
    return combine(combine({op}, left), right);
  }

  static Value convert(IROp op, Value value) {
    constexpr std::array kResizes{Iop_1Uto64, Iop_8Uto32, Iop_8Uto64, Iop_32Uto64,
                                  Iop_64to1,  Iop_64to8,  Iop_64to32};
    if (value.exact && std::ranges::count(kResizes, op) != 0) return exact_result(op, value.number);
    return {value.number, value.from_word};
  }

  static uint64_t number_in(const IRConst& constant) {
    switch (constant.tag) {
      case Ico_U8: return constant.Ico.U8;
      case Ico_U16: return constant.Ico.U16;
      case Ico_U32: return constant.Ico.U32;
      case Ico_U64: return constant.Ico.U64;
      default: return 0;
    }
  }

  Value evaluate(const IRExpr* expression) {
    const auto& is = expression->Iex;
    switch (expression->tag) {
      case Iex_RdTmp: return temporaries_[is.RdTmp.tmp];
      case Iex_Const: return {number_in(*is.Const.con), false, true};
      case Iex_Get: return register_at(is.Get.offset);
      case Iex_Load: return load(evaluate(is.Load.addr).number);
      case Iex_Unop: return convert(is.Unop.op, evaluate(is.Unop.arg));
      case Iex_Binop: return apply(is.Binop.op, is.Binop.arg1, is.Binop.arg2);
      case Iex_ITE: return combine(combine(evaluate(is.ITE.cond), is.ITE.iftrue), is.ITE.iffalse);
      case Iex_CCall: {
        Value sum{};
        for (IRExpr** operand = is.CCall.args; *operand != nullptr; ++operand) {
          sum = combine(sum, *operand);
        }
        return sum;
      }
      default: return made_up();
    }
  }

  /// Of the load, as it was last called.
  Stack stack_;
  uint64_t next_;
  uint32_t frame_ = 0;
  uint64_t instruction_ = 0;
  uint64_t word_ = 0;
  uint64_t made_up_ = 0;
  Value* temporaries_ = nullptr;
  std::array<Value, sizeof(VexGuestAMD64State) / sizeof(uint64_t)> registers_;
  /// Newest first.
  std::array<Stored, 32> stored_{};
};

/// How far to look for a loop's next turn.
struct Reach {
  int blocks;
  bool past_other_tests;
};
/// A turn may be long, and may test for several values. But to look far is to risk going round an
/// outer loop, where both sides lead back.
constexpr Reach kNear{24, false};
constexpr Reach kFar{48, true};

bool tests_word(const Path::Branch& branch) { return branch.condition.from_word; }

/// Calls `found(path, test)` for the next branch that is `wanted`, on each way that reaches one.
/// The sides of any other branch share the blocks that are left.
template <class Wanted, class Found>
void find_tests(Path path, int blocks, const Wanted& wanted, const Found& found) {
  while (blocks-- > 0 && !path.has_ended()) {
    const std::optional<Path::Branch> branch = path.run_block();
    if (!branch) continue;
    if (wanted(*branch)) return found(path, *branch);
    for (const uint64_t side : branch->sides) {
      find_tests(path.along(side), blocks / 2, wanted, found);
    }
    return;
  }
}

/// Whether just one side of a test leads back to it. In an unrolled loop it leads to a copy
/// instead, and that to another. A word that is only tested twice is not waited for.
bool repeats(const Path& path, const Path::Branch& test, Reach reach, bool is_copy = false) {
  const auto is_same = [&](const Path::Branch& next) {
    return next.condition.number == test.condition.number;
  };
  const auto ends_turn = [&](const Path::Branch& next) {
    return reach.past_other_tests ? is_same(next) : tests_word(next);
  };
  const auto leads_back = [&](uint64_t side) {
    bool back = false;
    find_tests(path.along(side), reach.blocks, ends_turn,
               [&](const Path& later, const Path::Branch& next) {
                 back =
                     back || (is_same(next) && (is_copy || next.instruction == test.instruction ||
                                                repeats(later, next, reach, true)));
               });
    return back;
  };
  return leads_back(test.sides[0]) != leads_back(test.sides[1]);
}

bool is_in_wait(const Path& path, const Path::Branch& test) {
  return repeats(path, test, kNear) || repeats(path, test, kFar);
}

/// The first turn of a loop may differ from the rest, or have code of its own.
bool waits(const Path& path, const Path::Branch& test) {
  bool found = is_in_wait(path, test);
  for (const uint64_t side : test.sides) {
    find_tests(path.along(side), found ? 0 : kFar.blocks, tests_word,
               [&](const Path& later, const Path::Branch& next) {
                 found = found || is_in_wait(later, next);
               });
  }
  return found;
}

Accessed::Use look_ahead(const Stack& load) {
  constexpr int kBlocksToTheTest = 4;
  Accessed::Use use = Accessed::kOther;
  find_tests(Path(load), kBlocksToTheTest, tests_word,
             [&](const Path& path, const Path::Branch& test) {
               use = std::max(use, waits(path, test) ? Accessed::kAwaited : Accessed::kTested);
             });
  return use;
}

struct Known {
  uint64_t place;
  Accessed::Use use;
};
std::array<Known, 4096> known_loads;

}  // namespace

Accessed::Use use_of_load(const Stack& load) {
  constexpr uint32_t kFramesThatMatter = 3;
  uint64_t place = 0;
  for (const uint64_t frame :
       std::span(load.frames).first(std::min(load.depth, kFramesThatMatter))) {
    place = mix(place ^ frame);
  }
  Known& known = known_loads[place % known_loads.size()];
  if (known.place != place) known = {place, look_ahead(load)};
  return known.use;
}

}  // namespace verbatim::observer
