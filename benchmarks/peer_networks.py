"""The reference networks that the machines are compared with."""

import numpy as np
import torch
from torch import nn

WEEK = 672


class _Inception(nn.Module):
    """One module of InceptionTime (Ismail Fawaz et al. 2020), in its published sizes."""

    def __init__(self, width):
        super().__init__()
        self.bottleneck = nn.Conv1d(width, 32, 1, bias=False) if width > 1 else nn.Identity()
        convolutions = (
            nn.Conv1d(min(width, 32), 32, k, padding=k // 2, bias=False) for k in (39, 19, 9)
        )
        self.convolutions = nn.ModuleList(convolutions)
        self.pooling = nn.Sequential(nn.MaxPool1d(3, 1, 1), nn.Conv1d(width, 32, 1, bias=False))
        self.norm = nn.BatchNorm1d(128)

    def forward(self, x):
        bottleneck = self.bottleneck(x)
        return self.norm(
            torch.cat(
                [*(convolution(bottleneck) for convolution in self.convolutions), self.pooling(x)],
                1,
            )
        ).relu()


def make_inception_trainer(X, y):
    """Return a function that trains one network for an epoch. It omits the two residual links."""
    classes, labels = np.unique(y, return_inverse=True)
    modules = [_Inception(width) for width in [1] + [128] * 5]
    network = nn.Sequential(
        *modules, nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(128, len(classes))
    )
    optimizer, X = torch.optim.Adam(network.parameters()), torch.tensor(X[:, None]).float()

    def train_epoch():
        for rows in torch.arange(len(X)).split(64):
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(X[rows]), torch.tensor(labels)[rows]).backward()
            optimizer.step()

    return train_epoch


class ForecastCNN:
    """Causal layers 1-8-8-8 of 97 taps, that map each step to the step a week later.

    Given a number of weights, the layers are resized to have about that many.
    """

    def __init__(self, n_weights, seed):
        torch.manual_seed(seed)
        width = 8 if n_weights is None else max(round(np.sqrt(n_weights / (2 * 97))), 1)
        layers = [
            (nn.ConstantPad1d((96, 0), 0), nn.Conv1d(n, width, 97), nn.Sigmoid())
            for n in (1, width, width)
        ]
        self.network = nn.Sequential(
            *(module for layer in layers for module in layer), nn.Conv1d(width, 1, 1)
        )

    def _standardize_inputs(self, X):
        mean, scale = X.mean(axis=1, keepdims=True), X.std(axis=1, keepdims=True)
        return torch.tensor((X - mean) / scale).float()[:, None], mean, scale

    def fit(self, X):
        """Hold out the last week of targets, and keep the weights with the lowest loss on it."""
        x, best_loss = self._standardize_inputs(X)[0], np.inf
        optimizer = torch.optim.Adam(self.network.parameters(), 0.01)
        for _ in range(150):
            optimizer.zero_grad()
            errors = (self.network(x[..., :-WEEK]) - x[..., WEEK:]) ** 2
            if (validation_loss := errors[..., -WEEK:].mean().item()) < best_loss:
                best_loss = validation_loss
                best_state = {k: v.clone() for k, v in self.network.state_dict().items()}
            errors[..., :-WEEK].mean().backward()
            optimizer.step()
        self.network.load_state_dict(best_state)
        return self

    def predict(self, X):
        x, mean, scale = self._standardize_inputs(X)
        with torch.no_grad():
            return mean + scale * self.network(x[..., -2 * WEEK :])[:, 0, -WEEK:].numpy()
