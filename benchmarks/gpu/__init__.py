"""The GPU benchmark, and the command that runs it with the GPU tests: `python -m benchmarks.gpu`."""
