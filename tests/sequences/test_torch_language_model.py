"""TorchLanguageModel."""

import pytest
import torch
from numpy.testing import assert_allclose

from sklearn_dynx import AutomatonExplainer, TorchLanguageModel
from sklearn_dynx.adapters.lookup import get_protocol
from sklearn_dynx.base.protocols import StatefulModel


def test_wrapped_lstm_matches_original_model(reber):
    model, words, _ = reber
    embedding, lstm, head = model.module_.embedding, model.module_.cell, model.module_.head

    def step(codes, state):
        output, state = lstm(embedding(codes)[None], state)
        return head(output[0]), state

    wrapper = TorchLanguageModel(step, "".join(model.symbols_), batch_dim=1)
    assert get_protocol(wrapper, StatefulModel) is None
    assert_allclose(wrapper.score_samples(words), model.score_samples(words), atol=1e-4)
    assert AutomatonExplainer(10, n_samples=6000, max_iter=150).fit(wrapper).score(words) > 0.99
    with pytest.raises(ValueError, match="need batch_dim=1"):
        wrapper.set_params(batch_dim=0).predict(words)


class DropoutStep(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.cell = torch.nn.Embedding(3, 3), torch.nn.GRUCell(3, 3)
        self.norm = torch.nn.BatchNorm1d(3)

    def forward(self, codes, state):
        state = self.cell(self.norm(self.embedding(codes)), state)
        return torch.nn.functional.dropout(state, 0.5, self.training), state


@pytest.mark.parametrize("wrap", [lambda m: m, lambda m: m.forward, lambda m: lambda *a: m(*a)])
def test_modules_run_in_evaluation_mode_and_are_restored(wrap):
    module = DropoutStep()
    module.cell.eval()
    proba = TorchLanguageModel(wrap(module), "ab").predict_proba(["a"])
    assert [m.training for m in module.modules()] == [True, True, False, True]
    assert module.norm.num_batches_tracked == 0
    state = module.eval()(torch.tensor([2]), None)[1]
    expected = module(torch.tensor([0]), state)[0].softmax(-1).detach().numpy()
    assert_allclose(proba, expected, atol=1e-6)


def test_nondeterministic_step_is_rejected():
    module = DropoutStep()

    def step(codes, state):
        return module(codes, None if state is None else state + torch.randn_like(state))

    model = TorchLanguageModel(step, "ab")
    with pytest.raises(ValueError, match="step must be deterministic"):
        model.score(["ab"])
    with pytest.raises(ValueError, match="step must be deterministic"):
        AutomatonExplainer().fit(model)
    assert module.training
