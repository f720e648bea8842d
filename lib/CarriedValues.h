// Where a register starts a loop undefined, ptxas 12.9 may read this trip's value in place of the one before. So what a
// loop carries starts at zero, whether the program, a pass or LLVM left it undefined.

#pragma once

#include "llvm/IR/Constants.h"
#include "llvm/IR/Dominators.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/Instructions.h"

namespace tilec {

/// Whether inline assembly gives a result in the register of this operand.
inline bool isTied(const llvm::Use &use) {
  using namespace llvm;
  auto *call = dyn_cast<CallInst>(use.getUser());
  if (!call || !call->isInlineAsm())
    return false;
  unsigned operand = 0;
  for (auto &constraint : cast<InlineAsm>(call->getCalledOperand())->ParseConstraints())
    if (constraint.hasArg() && operand++ == use.getOperandNo())
      return isdigit(constraint.Codes.front().front());
  return false;
}

/// An accumulator is such a value. It has one register for all trips, and its first gemm needs no zeros.
inline bool isUpdatedInPlace(llvm::Value *value, llvm::SmallPtrSetImpl<llvm::Value *> &seen) {
  using namespace llvm;
  return !seen.insert(value).second || all_of(value->uses(), [&](Use &use) {
    return isa<PHINode, BitCastInst>(use.getUser()) ? isUpdatedInPlace(use.getUser(), seen) : isTied(use);
  });
}

inline void defineCarriedValues(llvm::Function &function) {
  using namespace llvm;
  if (function.isDeclaration())
    return;
  DominatorTree tree(function);
  for (BasicBlock &block : function) {
    if (none_of(predecessors(&block), [&](BasicBlock *from) { return tree.dominates(&block, from); }))
      continue;
    for (PHINode &phi : block.phis())
      for (Use &incoming : phi.incoming_values()) {
        auto *start = dyn_cast<Constant>(incoming);
        SmallPtrSet<Value *, 8> seen;
        if (!start || !(isa<UndefValue>(start) || start->containsUndefOrPoisonElement()) || isUpdatedInPlace(&phi, seen))
          continue;
        Type *type = isa<UndefValue>(start) ? phi.getType() : phi.getType()->getScalarType();
        incoming.set(Constant::replaceUndefsWith(start, Constant::getNullValue(type)));
      }
  }
}

} // namespace tilec
