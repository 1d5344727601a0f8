from . import datasets as datasets
from . import metrics as metrics
from .core.explainer import BaseExplainer as BaseExplainer
from .core.explanation import Explanation as Explanation
from .evaluation.explained_model import ExplainedModel as ExplainedModel
from .explainers.volterra.explainer import VolterraExplainer as VolterraExplainer
from .explanations.volterra_series import VolterraSeries as VolterraSeries
from .models.narx import NARXRegressor as NARXRegressor
from .models.reduced_narx import ReducedNARXRegressor as ReducedNARXRegressor
from .models.state_space import StateSpaceRegressor as StateSpaceRegressor
from .models.tdnn import TDNNRegressor as TDNNRegressor
from .registry.discovery import get_explainer as get_explainer
from .registry.discovery import list_explainers as list_explainers
from .registry.hooks import hookimpl as hookimpl
from .transformers.lag_embedding import LagEmbedding as LagEmbedding

__version__: str
