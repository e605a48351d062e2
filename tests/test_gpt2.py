"""The GPT-2 example against `transformers`, on the real weights."""

import numpy as np
import pytest
import torch
import transformers

from examples import gpt2

PROMPT = "The keeper of the lighthouse climbed the stairs each evening, and"


@pytest.fixture(scope="module")
def folder():
    return str(gpt2.model_folder(gpt2.DEFAULT_MODEL))


def test_logits_and_greedy_tokens_match_transformers(folder):
    tokens, model = gpt2.load_tokenizer(folder).encode(PROMPT).ids, gpt2.GPT2.load(folder)
    expected = transformers.GPT2LMHeadModel.from_pretrained(folder).eval()
    with torch.no_grad():
        text = expected.generate(torch.tensor([tokens]), max_new_tokens=20, do_sample=False, pad_token_id=0)
        logits = expected(text).logits[0].numpy()
    text = text[0].tolist()

    assert list(model.generate(tokens, 20)) == text[len(tokens) :]
    model.reset()
    found = [
        *model.forward(tokens, all_logits=True),
        *(model.forward([token]) for token in text[len(tokens) :]),
    ]
    np.testing.assert_allclose(found, logits, rtol=0, atol=1e-3)
    with pytest.raises(ValueError, match="takes 1 to 1024"):
        model.forward([0] * 1024)


def test_logits_are_no_further_from_float64_than_those_of_transformers(folder):
    tokens = gpt2.load_tokenizer(folder).encode(PROMPT + gpt2.__doc__).ids
    theirs = transformers.GPT2LMHeadModel.from_pretrained(folder).eval()
    with torch.no_grad():
        single, double = (
            theirs.to(dtype)(torch.tensor([tokens])).logits[0].numpy()
            for dtype in (torch.float32, torch.float64)
        )
    found = gpt2.GPT2.load(folder).forward(tokens, all_logits=True)
    assert np.abs(found - double).mean() <= np.abs(single - double).mean()


def test_int4_weights_cost_little_perplexity(folder):
    tokens = gpt2.load_tokenizer(folder).encode(PROMPT).ids
    losses = [
        torch.nn.functional.cross_entropy(
            torch.from_numpy(gpt2.GPT2.load(folder, int4).forward(tokens, all_logits=True)[:-1]),
            torch.tensor(tokens[1:]),
        )
        for int4 in (False, True)
    ]
    assert abs(losses[1] - losses[0]) < 0.5
