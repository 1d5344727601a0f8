import joblib
import pytest
from estimator_catalog import MODELS
from sklearn.base import clone
from skorch.callbacks import Callback, EarlyStopping

NETWORK_NAMES = [name for name, (model, _, _) in MODELS.items() if hasattr(model, "callbacks")]


class LossRecorder(Callback):
    def __init__(self):
        self.losses = []

    def on_epoch_end(self, net, **kwargs):
        self.losses.append(net.history[-1, "train_loss"])


class EpochLogger(Callback):
    def __init__(self, epochs, file):
        self.epochs, self.stream = epochs, file

    def on_epoch_end(self, net, **kwargs):
        self.epochs.append(len(net.history))
        print(len(net.history), file=self.stream)


@pytest.mark.parametrize("name", NETWORK_NAMES)
def test_fit_does_not_modify_callbacks(name):
    model, X, y = MODELS[name]
    callbacks = [LossRecorder(), ("stop", EarlyStopping("train_loss", patience=99))]
    expected_hash = joblib.hash(callbacks)
    model = clone(model).set_params(callbacks=callbacks).fit(X, y)
    assert joblib.hash(callbacks) == expected_hash
    assert dict(model.net_.callbacks_)["LossRecorder"].losses[-1] == model.loss_curve_[-1]


def test_callback_copy_writes_to_users_list_and_file(tmp_path):
    model, X, y = MODELS["tdnn"]
    epochs, path = [], tmp_path / "epochs.txt"
    with path.open("w") as file:
        clone(model).set_params(max_iter=3, callbacks=[EpochLogger(epochs, file)]).fit(X, y)
    assert epochs == [1, 2, 3]
    assert path.read_text() == "1\n2\n3\n"
