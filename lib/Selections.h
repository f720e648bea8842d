// LLVM makes a switch of `i == 0 ? a : i == 1 ? b : c`, and NVPTX a jump through a table, which splits a warp. A switch
// that only picks values becomes selections again.

#pragma once

#include "llvm/IR/IRBuilder.h"
#include "llvm/Transforms/Utils/BasicBlockUtils.h"

namespace tilec {

constexpr unsigned mostSelections = 16;

/// Whether `block` does nothing but lead from a switch to another block.
inline bool isEmptyCase(llvm::BasicBlock *block) {
  return block->size() == 1 && block->getUniquePredecessor() && block->getSingleSuccessor();
}

inline bool selectForSwitch(llvm::SwitchInst *choice) {
  using namespace llvm;
  BasicBlock *block = choice->getParent(), *join = nullptr, *fallback = nullptr;
  auto incoming = [&](BasicBlock *target) { return isEmptyCase(target) ? target : block; };
  for (BasicBlock *target : successors(block)) {
    if (target == choice->getDefaultDest() && choice->defaultDestUnreachable())
      continue;
    BasicBlock *next = isEmptyCase(target) ? target->getSingleSuccessor() : target;
    if (join && join != next)
      return false;
    join = next;
    fallback = fallback ? fallback : target;
  }
  if (!join || choice->getNumCases() * range_size(join->phis()) > mostSelections)
    return false;

  IRBuilder<> builder(choice);
  SmallVector<Value *> picked;
  for (PHINode &phi : join->phis()) {
    Value *value = phi.getIncomingValueForBlock(incoming(fallback));
    for (auto each : choice->cases())
      if (BasicBlock *target = each.getCaseSuccessor(); target != fallback && target != choice->getDefaultDest())
        value = builder.CreateSelect(builder.CreateICmpEQ(choice->getCondition(), each.getCaseValue()),
                                     phi.getIncomingValueForBlock(incoming(target)), value);
    picked.push_back(value);
  }
  for (BasicBlock *target : successors(block))
    target->removePredecessor(block, /*KeepOneInputPHIs=*/true);
  for (auto [phi, value] : zip(join->phis(), picked))
    phi.addIncoming(value, block);
  builder.CreateBr(join);
  choice->eraseFromParent();
  return true;
}

inline void selectForSwitches(llvm::Function &function) {
  bool changed = false;
  for (llvm::BasicBlock &block : function)
    if (auto *choice = llvm::dyn_cast<llvm::SwitchInst>(block.getTerminator()))
      changed |= selectForSwitch(choice);
  if (changed)
    llvm::EliminateUnreachableBlocks(function);
}

} // namespace tilec
