"""The process that kernels run in: its locks, CPUs, GPUs and arrays, and torch once the user imports it."""
