"""Every choice of a tile and a grid that `tegula.ops` and `tegula.torch` make, for a CPU or a GPU."""
