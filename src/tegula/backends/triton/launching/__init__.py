"""Devices, streams and loaded kernels, through the drivers of torch and Triton."""
