from functools import partial

import pytest
import torch

import tegula as tg
import tegula.torch as tt
from tests.torch import reference
from tests.torch.reference import DTYPES, LAYOUTS, check, sample


def inputs(queries=70, keys=70, heads=4, kv_heads=2, batch=2, dim=12, value_dim=12, **options):
    shapes = (heads, queries, dim), (kv_heads, keys, dim), (kv_heads, keys, value_dim)
    return [sample(batch, *shape, **options) for shape in shapes]


@pytest.fixture
def threads():
    before = tg.get_num_threads()
    tg.set_num_threads(1)
    yield tg.set_num_threads
    tg.set_num_threads(before)


@pytest.mark.parametrize("options", [{"scale": 0.7}, {"causal": True}, {"window": 66}], ids=str)
def test_both_ways_give_the_same_right_bits(options, threads):
    for lengths in (150, 150), (40, 200), (200, 40), (128, 129), (1, 70):
        tensors, found = inputs(*lengths), []
        # More threads than heads make each kernel take its own pass.
        for count in 1, 8:
            threads(count)
            check(tt.attention, *tensors, **options)
            result = tt.attention(*tensors, **options)
            found.append(torch.autograd.grad(result, tensors, result))
        torch.testing.assert_close(*found, rtol=0, atol=0)


def test_heads_of_one_element_give_the_same_bits_on_any_threads(threads):
    tensors, found = inputs(dim=1, value_dim=1), []
    for count in 1, 8:
        threads(count)
        result = tt.attention(*tensors)
        found.append(torch.autograd.grad(result, tensors, result))
    torch.testing.assert_close(*found, rtol=0, atol=0)


@pytest.mark.parametrize("window", [1, 2, 64, 65, 2**62])
def test_windows(window, threads):
    for count in 1, 8:
        threads(count)
        check(tt.attention, *inputs(130, 140), window=window)


@pytest.mark.parametrize("dtype, layout", list(zip(DTYPES, reversed(LAYOUTS))), ids=str)
def test_dtypes_and_layouts(dtype, layout, threads):
    tensors = inputs(value_dim=20, dtype=dtype, layout=layout)
    assert check(tt.attention, *tensors, causal=True, layout=layout).dtype == dtype


def test_no_blocks_race(threads):
    for count in 1, 8:
        threads(count)
        with tg.backend("interpreter"):
            check(tt.attention, *inputs(batch=1), window=30)


def test_long_sequences(threads):
    check(tt.attention, *inputs(1100, 1100, heads=1, kv_heads=1, batch=1), causal=True)


@pytest.mark.parametrize("empty", ["queries", "keys", "heads", "batch", "dim", "value_dim"])
def test_empty(empty):
    check(tt.attention, *inputs(**{empty: 0}), causal=True)


def test_one_tensor_as_all_three():
    x = sample(2, 2, 70, 12)
    check(lambda x: tt.attention(x, x, x, True), x, reference=lambda x: reference.attention(x, x, x, True))


@pytest.mark.parametrize("dtype, options", [(torch.float32, {}), (torch.float16, {"window": 9})], ids=str)
def test_on_triton(dtype, options):
    with tg.backend("triton"):
        check(tt.attention, *inputs(20, 35, heads=2, kv_heads=1, batch=1, dtype=dtype), **options)


@tg.jit
def capped(scores, head, query_index, key_index):
    return 2 * tg.tanh(scores / 2) * tg.sqrt(query_index - key_index + 1.0) - head * key_index * 0.01


@tg.jit
def capped_derivative(scores, head, query_index, key_index):
    return (1 - tg.tanh(scores / 2) ** 2) * tg.sqrt(query_index - key_index + 1.0)


def capped_in_torch(scores, head, query, key):
    gain = (query - key + 1).clamp(min=0).double().sqrt()
    return 2 * torch.tanh(scores / 2) * gain - head * key.double() * 0.01


def test_score_mod_whose_derivative_is_nan_on_hidden_keys():
    ours = partial(tt.attention, score_mod=capped, score_mod_derivative=capped_derivative)
    theirs = partial(reference.attention, score_mod=capped_in_torch)
    check(ours, *inputs(dtype=torch.float64), reference=theirs, causal=True)


def test_score_mod_that_ignores_the_scores():
    @tg.jit
    def by_distance(scores, head, query_index, key_index):
        return (key_index - query_index) / 64

    @tg.jit
    def flat(scores, head, query_index, key_index):
        return 0.0

    ours = partial(tt.attention, score_mod=by_distance, score_mod_derivative=flat)
    theirs = partial(reference.attention, score_mod=lambda s, _, query, key: 0 * s + (key - query) / 64)
    check(ours, *inputs(), reference=theirs)


def test_score_mod_without_its_derivative_has_no_gradient():
    result = tt.attention(*inputs(dtype=torch.float64), causal=True, score_mod=capped)
    with pytest.raises(tg.LaunchError, match="needs `score_mod_derivative`"):
        result.sum().backward()
    with pytest.raises(tg.LaunchError, match="use a jit function"):
        tt.attention(*inputs(), score_mod=capped_in_torch)


def test_a_compiled_function_tells_score_mods_apart():
    def multiplying(factor):
        @tg.jit
        def score_mod(scores, head, query_index, key_index):
            return scores * factor

        @tg.jit
        def derivative(scores, head, query_index, key_index):
            return factor

        return score_mod, derivative

    @torch.compile(backend="aot_eager", fullgraph=True)
    def attend(q, k, v, score_mod, derivative):
        return tt.attention(q, k, v, scale=1.0, score_mod=score_mod, score_mod_derivative=derivative)

    for factor in 0.5, 0.25:
        theirs = lambda q, k, v, *_, factor=factor: reference.attention(q, k, v, scale=factor)  # noqa: E731
        check(attend, *inputs(), *multiplying(factor), reference=theirs)


def test_only_the_inputs_the_result_and_a_number_per_query_are_saved():
    tensors, saved = inputs(), []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.numel()), lambda x: x):
        result = tt.attention(*tensors, causal=True)
    assert sorted(saved) == sorted(x.numel() for x in (*tensors, result, result[..., 0]))
