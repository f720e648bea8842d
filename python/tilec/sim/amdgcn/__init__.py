"""Decodes LLVM IR with `amdgcn` intrinsics for the machine model."""
