"""Random affine and elastic warps of images, as an option of `fit`."""

import math
from dataclasses import KW_ONLY, dataclass

import numpy as np

from ..data.rows import Array
from . import options

KNOTS = 5  # the elastic field has this many random knots along each side


@dataclass(frozen=True)
class Distortion:
    """Each epoch, warp each grey image of `shape` (height, width) afresh.

    Drawn uniformly from plus to minus: a `rotation` in degrees, a `zoom` of each axis and a `shear`
    as shares, a `shift` in pixels, and `elastic` pixels at the knots of a smooth displacement field.
    Beyond its edges an image has the value of its top left pixel.
    """

    shape: tuple[int, int]
    _: KW_ONLY
    rotation: float = 10.0
    zoom: float = 0.1
    shear: float = 0.1
    shift: float = 1.5
    elastic: float = 1.5

    def __post_init__(self) -> None:
        if not isinstance(self.shape, tuple | list) or len(self.shape) != 2:
            raise TypeError(f"shape must be (height, width), not {self.shape!r}")
        limits = {"rotation": 180, "zoom": 0.9, "shear": 2, "shift": 2048, "elastic": 2048}
        values = {
            name: options.real(name, getattr(self, name), 0, most, "[]") for name, most in limits.items()
        }
        options.settle(
            self, shape=tuple(options.whole("shape", side, 1, 2048) for side in self.shape), **values
        )


def check_distortion(distort: object, inputs: int) -> None:
    if distort is not None and not (isinstance(distort, Distortion) and math.prod(distort.shape) == inputs):
        raise ValueError(f"distort must be a Distortion of images with {inputs} pixels, not {distort!r}")


def knot_weights(pixels: int) -> Array:
    """knots x pixels: Gaussian bumps along one side, scaled so that the field is as strong everywhere."""
    distance = np.linspace(0, KNOTS - 1, pixels) - np.arange(KNOTS)[:, None]
    bumps = np.exp(-(distance**2))
    return bumps / np.linalg.norm(bumps, axis=0)  # type: ignore[no-any-return]
