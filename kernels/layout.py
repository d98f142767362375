"""The records that Python fills in and the kernels read.

Every matrix is cut into panels: strips of columns one cache line wide (16 float32 or 8 float64
values, the `lanes` of a vector). Element (row, column) is at

    data[column // lanes * panel_stride + row * row_stride + column % lanes]

Columns are padded with zeros to a whole panel. In activations and gradients `row_stride` is `lanes`.
"""

import ctypes
from typing import Annotated, Any, get_args

PANEL_BYTES = 64

# Pointers, by what they point to. Python stores an address in them.
Reals = Annotated[Any, "real"]
Doubles = Annotated[Any, "float64"]
Ints = Annotated[Any, "int64"]
Indices = Annotated[Any, "int32"]
Bytes = Annotated[Any, "uint8"]

ACTIVATIONS = (None, "relu", "sigmoid", "tanh", "leaky_relu", "silu")
IDENTITY, RELU, SIGMOID, TANH, LEAKY_RELU, SILU = range(6)

LOSSES = (
    "cross_entropy",
    "binary_cross_entropy",
    "squared_error",
    "absolute_error",
    "huber",
    "quantile",
    "poisson",
    "linear",
)
CROSS_ENTROPY, BINARY, SQUARED, ABSOLUTE, HUBER, QUANTILE, POISSON, LINEAR = range(8)

LINKS = ("identity", "softmax", "logistic", "exp", "argmax")
NO_LINK, SOFTMAX, LOGISTIC, EXP, ARGMAX = range(5)

PLAIN, MOMENTUM, NESTEROV, ADAM = range(4)  # update rules
UINT8, FLOAT32, FLOAT64, CSR = range(4)  # kinds of source
FOLDED, RUNNING, BATCH = range(3)  # BatchNorm: folded into the product, or by running or batch statistics


class Record(ctypes.Structure):
    """Base of the records; `record` turns a subclass's annotations into its C layout."""


def record(cls: Any) -> Any:
    plain = {int: ctypes.c_int64, bool: ctypes.c_int64, float: ctypes.c_double}
    cls._fields_ = [
        (name, ctypes.c_size_t if get_args(hint) else plain.get(hint, hint))
        for name, hint in cls.__annotations__.items()
    ]
    return cls


@record
class Matrix(Record):
    data: Reals
    row_stride: int
    panel_stride: int


@record
class Lists(Record):
    """A sparse matrix: list `i` is the entries `start[i]:stop[i]` of `index` and `value`."""

    start: Ints
    stop: Ints
    index: Indices
    value: Reals


@record
class Product(Record):
    """The operands of c = epilogue(a @ b). `tile` has the contract."""

    a: Matrix
    lists: Lists  # stands for `a` in the sparse tiles
    b: Matrix
    c: Matrix
    first: int
    depth: int
    scale: Reals
    shift: Reals
    floor: float
    alpha: float
    keep: float


@record
class Layer(Record):
    """A layer's parameters, and its values for one batch."""

    inputs: int
    units: int
    panels: int
    activation: int
    batch_norm: bool
    dropout: float
    weight: Matrix  # inputs x units
    bias: Reals  # beta, under BatchNorm
    gamma: Reals
    running_mean: Reals
    running_var: Reals
    output: Matrix  # rows x units, like the next three
    normalized: Matrix
    slope: Matrix  # d output / d pre-activation, unless the output tells it
    grad: Matrix
    inv_std: Reals
    first_block: int  # of this layer's blocks of weights, in `Job.penalties`


@record
class Loss(Record):
    kind: int
    smoothing: float
    cap: float  # the largest cross-entropy that one term may report
    parameter: Reals  # Huber's delta or the quantile, for each output


@record
class Batch(Record):
    """The buffers of one batch. Layer 0 stands for the input."""

    layers: Annotated[Any, Layer]
    depth: int
    row_lists: Lists  # of CSR input
    partials: Annotated[Any, Matrix]  # the first layer's product, for each half of its inputs
    level: Reals  # input row = level * offset row + what is staged
    row_loss: Reals  # a row's loss is row_loss + log(row_total)
    row_total: Reals
    row_hit: Reals
    row_weight: Reals
    row_label: Indices


@record
class Source(Record):
    """The caller's rows. They are staged as (x - center) * scale + shift."""

    kind: int
    data: Bytes
    row_bytes: int
    csr: Lists
    order: Ints  # null: in sequence
    rows: int
    center: Reals
    scale: float
    shift: float
    offset: Reals  # the row that staging took out of every row, or null


@record
class Rule(Record):
    """One step's update. Moments, or a PLAIN rule's destination, lie `stride` values past a parameter."""

    kind: int
    stride: int
    rate: float
    l2: float  # gradient += l2 * parameter
    keep: float  # parameter *= keep
    beta1: float
    beta2: float
    eps: float
    penalty: float  # the reported loss gains penalty * parameter^2


@record
class Backlog(Record):
    """A thread's first-layer updates that are put off; see `deferred`."""

    rules: Annotated[Any, Rule]  # of the steps in this window
    steps: int  # of the window that are over
    applied: Ints  # for each input, how many of those its weights have had
    columns: Lists  # the batch's entries, for each input
    present: Ints  # the inputs that have any
    count: int  # of those


@record
class Job(Record):
    """Many steps, each on the next `batch_size` rows. The last takes all that are left."""

    source: Source
    labels: Indices
    targets: Reals
    weights: Reals  # null: all one
    loss: Loss
    batch_size: int
    steps: int
    next_step: int
    norm: int  # FOLDED, RUNNING or BATCH
    momentum: float  # of the running statistics
    training: bool  # dropout is on, and the reported loss counts a batch's mean once for each row
    scored: bool
    backward: bool
    to_input: bool  # go back as far as the input, and change no parameter
    rates: Doubles  # a factor on the learning rates for each step; null: one
    scales: Doubles  # a factor on the loss for each step; null: 1 / rows
    rule: Rule
    norm_rate: float
    decay: float
    penalty: float  # adds penalty / 2 * |weights|^2 to the loss before it is scaled
    late_eps: bool  # Adam's eps is added before the bias correction
    steps_before: int  # taken by the optimizer before step 0
    seed: int
    shards: int  # 0: the threads share one batch. Else each runs blocks of whole shards
    block_rows: int
    window: int  # the steps for which the first layer's updates may be put off, or 0
    shard_stride: int  # from a parameter to its gradient in shard 0
    shard_size: int
    totals: Doubles  # loss and hits, a cache line for each shard
    penalties: Doubles
    deadline: int
    team: Ints  # see `team`


@record
class Worker(Record):
    """One thread's view of the work, and its scratch."""

    job: Annotated[Any, Job]
    batch: Batch
    thread: int
    threads: int
    rank: int  # among the `sharers` of its batch
    sharers: int
    arrivals: int
    first: int  # the batch's position in the job
    rows: int
    row_in_step: int
    step: int
    norm: int
    training: bool
    backward: bool
    csr: bool
    offset: bool
    middle: int  # the input panel at which the second half begins, or 0; see `halves`
    halves: Annotated[Any, Lists]  # the CSR entries of each
    loss_scale: float
    weight_rule: Rule
    bias_rule: Rule
    norm_rule: Rule
    product: Product
    one_row: Lists  # for a batch of one row, each layer's non-zero inputs
    backlog: Backlog
    ones: Reals
    zeros: Reals
    scale: Reals
    shift: Reals
    offset_product: Reals  # in inference, a row of ones @ first weights
    scratch: Reals
    padding: ctypes.c_char * PANEL_BYTES  # type: ignore[valid-type]


@record
class Server(Record):
    """One thread's inference: blocks of rows through `depth` layers and a link function."""

    worker: Worker
    source: Source
    block_rows: int
    skip_zeros: bool
    version: Ints  # changes with the weights; negative if they may change unannounced
    version_seen: int
    progress: Ints  # shared by the threads of a call; see `predict`


@record
class Distortion(Record):
    """Random warps of a source's images; see `distort`."""

    source: Source
    height: int
    width: int
    seed: int
    rotation: float
    zoom: float
    shear: float
    shift: float
    elastic: float
    knots: int
    row_weights: Reals  # knots x height
    column_weights: Reals  # knots x width, padded to whole vectors
    output: Reals
