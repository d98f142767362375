"""Training and prediction on Dask arrays. docs/scaling.md has the recipes and the method."""

from .fitting import fit
from .prediction import predict, predict_proba

__all__ = ["fit", "predict", "predict_proba"]
