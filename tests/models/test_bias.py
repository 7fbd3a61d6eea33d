import torch

from raytrain.models import bias
from tests.support import model_of


def after(model, epochs):
    for number in epochs:
        model.epoch(number)
    valid = model.valid
    return model.score(model.config, model.export(), valid.user, valid.item)


def test_dropping_hopeless_penalties_changes_no_prediction(both, monkeypatch):
    pruned, whole = (model_of("bias", both) for _ in range(2))
    found = after(pruned, range(1, 8))
    monkeypatch.setattr(bias, "_TRIAL_EPOCHS", 100)
    assert torch.allclose(found, after(whole, range(1, 8)), atol=1e-4)
    assert len(pruned.candidates) < len(whole.candidates)


def test_a_checkpoint_that_lists_no_candidates_resumes(both):
    first, second = (model_of("bias", both) for _ in range(2))
    after(first, [1])
    state = first.state().copy()
    del state.shared["candidates"]
    second.restore(state)
    assert torch.equal(after(second, [2]), after(first, [2]))
