"""The same model in plain NumPy: the oracle for the kernels."""

from ..backend import Backend
from ..model import Model
from ..spec.network import Spec
from .network import Reference


class MLP(Model):
    """`fastmlp.MLP` on NumPy alone."""

    @staticmethod
    def _make_backend(spec: Spec) -> Backend:
        return Reference(spec)
