"""The GPT-2 example on a GPU, with random weights."""

import numpy as np
import pytest
import torch

transformers = pytest.importorskip("transformers")
gpt2 = pytest.importorskip("examples.gpt2")


@pytest.mark.parametrize("int4", [False, True])
def test_logits_and_greedy_tokens_match_transformers(gpu, int4):
    if int4 and not gpu.is_real:
        pytest.skip("it takes too long on a simulated GPU")
    sizes = {"n_layer": 2} if gpu.is_real else {"n_layer": 1, "n_head": 2, "n_embd": 32, "vocab_size": 96}
    torch.manual_seed(0)
    config = transformers.GPT2Config(**sizes, bos_token_id=None, eos_token_id=None)
    expected = transformers.GPT2LMHeadModel(config).eval()
    weights = {name: tensor.numpy() for name, tensor in expected.transformer.state_dict().items()}
    model, tokens = gpt2.GPT2(config.to_dict(), weights, int4, "cuda"), [5, 17, 3, 80]

    tokens += model.generate(tokens, 2)
    with torch.no_grad():
        logits = expected(torch.tensor([tokens])).logits[0].numpy()
    if int4:
        model.reset()
        assert np.corrcoef(model.forward(tokens).cpu().numpy(), logits[-1])[0, 1] > 0.9
    else:
        assert tokens[4:] == logits[3:-1].argmax(1).tolist()
        np.testing.assert_allclose(model.forward(tokens[-1:]).cpu().numpy(), logits[-1], atol=1e-3)
