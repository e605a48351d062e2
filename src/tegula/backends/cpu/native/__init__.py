"""What runs compiled kernels: an object loader, a thread pool and a CPython fast-call launcher."""
