"""Integrated gradients and DeepLift for the networks of sklearn_dynx, through captum."""

import warnings
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_scalar, gen_batches

from sklearn_dynx import AttributionExplainer, BaseExplainer, ModelView, hookimpl

MAX_BATCH_PAIRS = 256
# The integral over a path segment has converged if it sums to the change of the output within
# this fraction of the output's scale.
RELATIVE_TOLERANCE = 1e-3
MAX_BISECTIONS = 30


class _CaptumExplainer(AttributionExplainer):
    """Average one of captum's attributions over background rows as baselines."""

    n_background: int
    method_name: str
    needs_layers: bool

    @classmethod
    def why_unsupported(cls, model: Any) -> str | None:
        """Return why `model` cannot be explained, or None if it can."""
        if ModelView.differentiable(model, layers=cls.needs_layers):
            return None
        return "it needs a network that it can differentiate, with only scalers around it"

    def fit(self, model: Any, X: Any, y: Any = None) -> Self:
        """Sample the baselines from X."""
        check_scalar(self.n_background, "n_background", Integral, min_val=1)
        self.look_at(model, X, y)
        rng = np.random.default_rng(self.random_state)
        self.background_ = self.rows_[self.rows_.sample(self.n_background, rng)]
        return self

    def attribute(self, rows: Any, positions: Any) -> dict[str, Any]:
        """Run captum on every pair of a row and a baseline."""
        import torch

        n_baselines, module, blocks = len(self.background_), self._make_module(), []
        for batch in gen_batches(len(positions), max(MAX_BATCH_PAIRS // n_baselines, 1)):
            batch_rows = torch.tensor(rows[positions[batch]])
            inputs = batch_rows.repeat_interleave(n_baselines, dim=0)
            baselines = torch.tensor(self.background_).repeat(len(batch_rows), 1)
            jumps: Any = 0.0
            if self.view_.n_history:
                # The last history column counts the window's rows inside the record. It has no
                # gradient, so it changes first, and gets the resulting change of the output.
                original_output = self.view_(baselines.numpy())
                baselines[:, -1] = inputs[:, -1]
                jumps = self.view_(baselines.numpy()) - original_output
            outputs = range(self.view_.n_outputs)
            by_output = [self._attribute_pairs(module, inputs, baselines, i) for i in outputs]
            by_pair = torch.stack(by_output, dim=2).detach().numpy()
            by_pair[:, -1] += jumps
            blocks.append(by_pair.reshape(-1, n_baselines, *by_pair.shape[1:]).mean(axis=1))
        values = self.players_.total(np.concatenate(blocks))
        base_values = np.tile(self.view_(self.background_).mean(axis=0), (len(positions), 1))
        return {"values": values, "base_values": base_values, "method": self.method_name}

    def _make_module(self) -> Any:
        return self.view_.to_torch()

    def _attribute_pairs(self, module: Any, inputs: Any, baselines: Any, output: int) -> Any:
        """Return the attributions of one output, shaped like `inputs`."""
        raise NotImplementedError


class IntegratedGradientsExplainer(_CaptumExplainer):
    """Attribute each prediction by its integrated gradients (Sundararajan et al. 2017).

    Parameters
    ----------
    n_background : int, default=10
        The rows of the X given to `fit` that serve as baselines.
    n_steps : int, default=24
        The quadrature points on each segment of a straight path. A path starts as one segment,
        which is bisected until the values sum to the change of the output.
    groups : None, "input", "lag", int, dict or list, default=None
        The features whose values are summed, as in `ShapleyExplainer`.
    random_state : int or None, default=0
        Seeds the baselines.

    Examples
    --------
    >>> from sklearn_dynx import TDNNRegressor, datasets, get_explainer
    >>> X, y = datasets.make_feedback_system(100, random_state=0)
    >>> model = TDNNRegressor(4, 2, max_iter=5).fit(X, y)
    >>> get_explainer("integrated_gradients").fit(model, X).explain().values.shape
    (100, 5)
    """

    method_name, needs_layers = "Integrated gradients", False

    def __init__(
        self,
        n_background: int = 10,
        n_steps: int = 24,
        *,
        groups: Any = None,
        random_state: int | None = 0,
    ) -> None:
        self.n_background = n_background
        self.n_steps = n_steps
        self.groups = groups
        self.random_state = random_state

    def _attribute_pairs(self, module: Any, inputs: Any, baselines: Any, output: int) -> Any:
        """Integrate by adaptive quadrature, with the completeness axiom as the error estimate."""
        import torch
        from captum.attr import IntegratedGradients

        integrate = IntegratedGradients(module).attribute
        options = {"target": output, "n_steps": self.n_steps}

        def compute_change(starts: Any, ends: Any) -> Any:
            with torch.no_grad():
                return module(ends)[:, output] - module(starts)[:, output]

        # The scale does not depend on the other rows of the batch. Its floor covers rounding.
        fit_output = self.rows_.output[:, output]
        min_scale = max(fit_output.std(), 1e-9 * np.abs(fit_output).max(), 1e-12)
        tolerance = RELATIVE_TOLERANCE * compute_change(baselines, inputs).abs().clamp(
            min=min_scale
        )
        values = torch.zeros_like(inputs)
        segments: list[Any] = [(0, torch.arange(len(inputs)), baselines, inputs)]
        while segments:
            depth, pairs, starts, ends = segments.pop()
            batch_size = max(len(pairs), MAX_BATCH_PAIRS)
            integrals = integrate(ends, starts, internal_batch_size=batch_size, **options).detach()
            error = compute_change(starts, ends) - integrals.sum(dim=1)
            is_split = error.abs() > tolerance[pairs]
            if depth == MAX_BISECTIONS and is_split.any():
                message = "Integrated gradients did not converge: the output is discontinuous."
                warnings.warn(message, ConvergenceWarning, stacklevel=2)
                is_split[:] = False
            else:
                # The error is within the tolerance; spreading it makes the sum exact.
                shares = torch.nn.functional.normalize(integrals.abs(), p=1, eps=1e-300)
                integrals += error[:, None] * shares
            values.index_add_(0, pairs[~is_split], integrals[~is_split])
            if is_split.any():
                pairs, starts, ends = pairs[is_split], starts[is_split], ends[is_split]
                midpoints = (starts + ends) / 2
                halves = torch.cat([starts, midpoints]), torch.cat([midpoints, ends])
                batches = (part.split(MAX_BATCH_PAIRS) for part in (pairs.repeat(2), *halves))
                segments += [(depth + 1, *batch) for batch in zip(*batches, strict=True)]
        return values


class DeepLiftExplainer(_CaptumExplainer):
    """Attribute each prediction by DeepLift's rescale rule (Shrikumar et al. 2017).

    Parameters
    ----------
    n_background : int, default=50
        The rows of the X given to `fit` that serve as baselines.
    groups : None, "input", "lag", int, dict or list, default=None
        The features whose values are summed, as in `ShapleyExplainer`.
    random_state : int or None, default=0
        Seeds the baselines.

    Examples
    --------
    >>> from sklearn_dynx import TDNNRegressor, datasets, get_explainer
    >>> X, y = datasets.make_feedback_system(100, random_state=0)
    >>> model = TDNNRegressor(4, 2, max_iter=5).fit(X, y)
    >>> get_explainer("deeplift").fit(model, X).explain().values.shape
    (100, 5)
    """

    method_name, needs_layers = "DeepLift values", True

    def __init__(
        self, n_background: int = 50, *, groups: Any = None, random_state: int | None = 0
    ) -> None:
        self.n_background = n_background
        self.groups = groups
        self.random_state = random_state

    def _make_module(self) -> Any:
        network, link = self.view_.network, self.view_.link
        if network is None or getattr(link, "function", None) != "softmax":
            return self.view_.to_torch()
        # captum's softmax rule normalizes over the batch, which couples the rows.
        module = network.to_graph().to_torch()
        module.register_forward_hook(lambda module, arguments, logits: _linearize_softmax(logits))
        return module

    def _attribute_pairs(self, module: Any, inputs: Any, baselines: Any, output: int) -> Any:
        from captum.attr import DeepLift

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Setting forward, backward hooks")
            return DeepLift(module).attribute(inputs.requires_grad_(), baselines, output)


def _linearize_softmax(logits: Any) -> Any:
    """Return a linear function of the logits whose gradients are DeepLift's multipliers.

    captum stacks the inputs' logits z on the baselines' logits z'. With probabilities p and p',
    the rescale rule on `p_c = 1 / Σ_j exp(z_j - z_c)` gives `z_c - z_j` the multiplier
    `(p_c p'_j - p_j p'_c) / Δ(z_c - z_j)`. The numerators sum over j to `p_c - p'_c`.
    """
    margins = logits[:, :, None] - logits[:, None, :]
    input_margins, baseline_margins = margins.detach().chunk(2)
    p, p_baseline = logits.detach().softmax(dim=1).chunk(2)
    products = p[:, :, None] * p_baseline[:, None, :]
    change = input_margins - baseline_margins
    secants = (products - products.mT) / change
    multipliers = secants.where(change.abs() > 1e-7, products)
    return (multipliers.repeat(2, 1, 1) * margins).sum(dim=2)


@hookimpl
def dynx_explainers() -> dict[str, type[BaseExplainer]]:
    """Register the explainers."""
    return {"integrated_gradients": IntegratedGradientsExplainer, "deeplift": DeepLiftExplainer}
