import torch
from torch.nn import functional


def _chunks(x, size):
    return functional.pad(x, (0, 0, 0, -x.shape[1] % size)).unflatten(1, (-1, size))


def linear_attention(q, k, v):
    length, (q, k, v) = q.shape[1], (_chunks(x, 64) for x in (q, k, v))
    updates = k.mT @ v
    return (q @ (updates.cumsum(1) - updates) + (q @ k.mT).tril() @ v).flatten(1, 2)[:, :length]


def delta_rule(q, k, v, beta):
    length, (q, k, v, beta) = q.shape[1], (_chunks(x, 64) for x in (q, k, v, beta[..., None]))
    inverse = torch.linalg.solve_triangular((k * beta) @ k.mT, torch.eye(64), upper=False, unitriangular=True)
    w, u = inverse @ (k * beta), inverse @ (v * beta)
    states, written = [q.new_zeros(len(q), 64, 64)], []
    for i in range(q.shape[1]):
        written.append(torch.baddbmm(u[:, i], w[:, i], states[-1], alpha=-1))
        states.append(torch.baddbmm(states[-1], k[:, i].mT, written[-1]))
    out = q @ torch.stack(states[:-1], 1) + (q @ k.mT).tril() @ torch.stack(written, 1)
    return out.flatten(1, 2)[:, :length]


def _conv_by_shifts(x, weight, bias):
    padded, taps = functional.pad(x, (0, 0, 3, 0)), weight.T.contiguous()
    return functional.silu(bias + sum(padded[:, k : k + x.shape[1]] * taps[k] for k in range(4)))


def _conv_channels_last(x, weight, bias):
    y = functional.conv2d(
        x[:, None].permute(0, 3, 1, 2), weight[:, None, None], bias, 1, (0, 3), 1, len(bias)
    )
    return functional.silu(y[:, :, 0, :-3].mT)


causal_conv = {"shifts": _conv_by_shifts, "eager conv2d": _conv_channels_last}


def _rotary_by_pairs(x, cos, sin):
    even, odd, cos, sin = x[..., 0::2], x[..., 1::2], cos[:, None], sin[:, None]
    return torch.stack([even * cos - odd * sin, even * sin + odd * cos], 3).flatten(2)


def _rotary_by_complex(x, cos, sin):
    return (x.view(torch.complex64) * torch.complex(cos, sin)[:, None]).view(torch.float32)


rotary = {"pairs": _rotary_by_pairs, "eager complex": _rotary_by_complex}


def _paged_padded(q, keys, values, pages, lengths):
    k, v = (
        cache[pages[:, None], torch.arange(q.shape[1])[:, None]].flatten(2, 3) for cache in (keys, values)
    )
    mask = torch.arange(k.shape[2]) < lengths[:, None, None, None]
    return functional.scaled_dot_product_attention(q, k, v, mask)


def _paged_one_by_one(q, keys, values, pages, lengths):
    outputs = []
    for s, length in enumerate(lengths.tolist()):
        mine = pages[s, : -(-length // 16)]
        k, v = (
            x.transpose(0, 1).index_select(1, mine).flatten(1, 2)[None, :, :length] for x in (keys, values)
        )
        outputs.append(functional.scaled_dot_product_attention(q[s, None], k, v))
    return torch.cat(outputs)


paged_attention = {"padded": _paged_padded, "eager, one by one": _paged_one_by_one}
