"""The CPU back end: generates LLVM IR for a schedule, and compiles it to machine code."""
