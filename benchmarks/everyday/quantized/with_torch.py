import torch

from .problems import FP4, MIDPOINTS

_PAIRS = torch.tensor([[FP4[byte & 15], FP4[byte >> 4]] for byte in range(256)])


def _w8a8_in_integers(x, weight, x_scales, weight_scales):
    return torch._int_mm(x, weight.T) * x_scales[:, None] * weight_scales


def _w8a8_in_floats(x, weight, x_scales, weight_scales):
    return (x.float() @ weight.float().T).mul_(x_scales[:, None]).mul_(weight_scales)


w8a8 = {"int_mm": _w8a8_in_integers, "floats": _w8a8_in_floats}


def mxfp4_quantize(x):
    groups = x.unflatten(1, (-1, 32))
    exponents = ((groups.abs().amax(2).view(torch.int32) >> 23) - 2).clamp(min=0)
    scaled = groups.abs() * torch.exp2(127.0 - exponents)[..., None]
    codes = sum((scaled > midpoint).to(torch.uint8) for midpoint in MIDPOINTS)
    codes = (codes + 8 * (groups < 0).to(torch.uint8)).flatten(1)
    return codes[:, 0::2] | (codes[:, 1::2] << 4), exponents.to(torch.uint8)


def mxfp4_matmul(x, packed, exponents):
    values = _PAIRS.index_select(0, packed.view(-1).int()).view(len(packed), -1, 32)
    return x @ values.mul_(torch.exp2(exponents - 127.0)[..., None]).flatten(1).T
