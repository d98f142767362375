"""What `quantize` did."""

from dataclasses import dataclass

from ..spec import options

# A layer's forms, narrowest first. The second is stored in bytes, and multiplies in float32.
FORMS = INT8, INT8_WEIGHTS, FLOAT32 = "int8", "int8 weights", "float32"
MEASURES = DIVERGENCE, OF_ERROR, OF_SPREAD = (
    "mean KL divergence",
    "RMS change over the model's RMSE",
    "RMS change over the outputs' spread",
)


@dataclass(frozen=True)
class Quantization:
    """The form of each layer, and the `cost` of those forms in a `measure` that was taken on so many rows."""

    forms: tuple[str, ...]
    measure: str
    cost: float
    limit: float
    rows: int

    def __post_init__(self) -> None:
        options.settle(
            self,
            forms=tuple(options.one_of("a layer's form", form, FORMS) for form in self.forms),
            measure=options.one_of("measure", self.measure, MEASURES),
            cost=float(self.cost),
            limit=float(self.limit),
            rows=options.whole("rows", self.rows),
        )

    def __str__(self) -> str:
        text = f"quantised to {', '.join(self.forms)}: {self.measure} {self.cost:.2g}"
        text += f" on {self.rows:,} rows (limit {self.limit:g})"
        if self.measure == OF_SPREAD and INT8 not in self.forms:
            text += ". Given y, quantize can allow for the model's own error"
        return text
