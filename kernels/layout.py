"""The records that Python fills in and the kernels read. One that a single entry uses is in its file.

Every matrix is cut into panels: strips of columns one cache line wide (16 float32 or 8 float64
values, the `lanes` of a vector). Element (row, column) is at

    data[column // lanes * panel_stride + row * row_stride + column % lanes]

Columns are padded with zeros to a whole panel. In activations and gradients `row_stride` is `lanes`.
"""

import ctypes
from typing import TYPE_CHECKING, Annotated, Any, Self, get_args

PANEL_BYTES = 64
BLOCK_ROWS = 256  # of a larger batch meet all the weights before the next do, so as to stay in the cache
EPS = 1e-5  # of BatchNorm and LayerNorm
# Narrow products: the smallest batch, the terms of an exact sum, and the range of an operand and its scale.
NARROW_ROWS, TERMS, LARGEST, TINY = 32, 512, 2047, 1e-30
# Products of 8-bit integers: the terms of a run, and bounds on a value, on the sum of two neighbouring
# weights, and on each operand's norm over half a run. Rounding adds under 3 to the first: 181^2 < 2^15.
RUN, BYTE, PAIR, INPUT_NORM, WEIGHT_NORM, LEAST_SIZE = 64, 127, 128, 178, 181, 1e-15

# Pointers, by what they point to. Python stores an address in them.
Reals = Annotated[Any, "real"]
Doubles = Annotated[Any, "float64"]
Ints = Annotated[Any, "int64"]
Indices = Annotated[Any, "int32"]
Bytes = Annotated[Any, "uint8"]
# A number that threads share, seen as a pointer to it. A counter has its cache line to itself.
Atomic = Annotated[Any, "int64", 1]
Counter = Annotated[Any, "int64", 16]

ACTIVATIONS = (None, "relu", "sigmoid", "tanh", "leaky_relu", "silu", "gelu")
IDENTITY, RELU, SIGMOID, TANH, LEAKY_RELU, SILU, GELU = range(7)

LOSSES = (
    "cross_entropy",
    "binary_cross_entropy",
    "squared_error",
    "absolute_error",
    "huber",
    "quantile",
    "poisson",
    "linear",
    "soft",
    "function",
)
CROSS_ENTROPY, BINARY, SQUARED, ABSOLUTE, HUBER, QUANTILE, POISSON, LINEAR, SOFT, FUNCTION = range(10)

LINKS = ("identity", "softmax", "logistic", "exp", "argmax")
NO_LINK, SOFTMAX, LOGISTIC, EXP, ARGMAX = range(5)

# What a job does. From SCORE on it has a loss, and from INPUT_GRADIENT on it goes backward.
PREDICT, STATISTICS, SCORE, INPUT_GRADIENT, GRADIENT, TRAIN = range(6)
COLLECT, PLAIN, MOMENTUM, NESTEROV, ADAM = range(5)  # what a rule does with a gradient
IDLE, POSTED, WORKING = range(3)  # the states of a seat
UINT8, FLOAT32, FLOAT64, CSR = range(4)  # kinds of source
# BatchNorm: none, folded into the product, or a pass of its own on the running or the batch's statistics.
NO_NORM, FOLDED, RUNNING, BATCH = range(4)
DENSE, MASKED, LISTED, NARROW, INT8 = range(5)  # the forms of an operand; see `matmul.products`
TABLE, PIECEWISE, PERIODIC = range(3)  # kinds of embedding


class Record(ctypes.Structure):
    """Base of the records; `record` turns a subclass's annotations into its C layout."""

    if TYPE_CHECKING:

        def __getitem__(self, index: int) -> Self:
            """In compiled code: the record so many places further on."""


def _c_type(hint: Any) -> Any:
    match get_args(hint):
        case (_, _, count):
            return ctypes.c_int64 * count
        case (_, _):
            return ctypes.c_size_t
    return {int: ctypes.c_int64, bool: ctypes.c_int64, float: ctypes.c_double}.get(hint, hint)


def record(cls: Any) -> Any:
    cls._fields_ = [(name, _c_type(hint)) for name, hint in cls.__annotations__.items()]
    return cls


# Products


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
class Narrowed(Record):
    """A thread's room for both operands of a narrow product; see `matmul.narrow`."""

    left: Reals
    left_scales: Reals
    right: Reals
    right_scales: Reals


@record
class Packed(Record):
    """The left side of a product of integers, with `depth` words in each sum."""

    depth: int
    matrix: Matrix
    row_scales: Reals
    column_scales: Reals  # of the right side, from the tile's first panel


@record
class Operand(Record):
    """The left side of a product, with `depth` terms in each sum."""

    form: int
    depth: int
    matrix: Matrix
    lists: Lists  # stands for the matrix if the form is LISTED
    narrowed: Annotated[Any, Narrowed]  # and if it is NARROW


@record
class Affine(Record):
    """The epilogue c = max(sum * scale + shift, floor), with a scale and a shift for each column."""

    scale: Reals
    shift: Reals
    floor: float


@record
class Axpy(Record):
    """The epilogue c = alpha * sum + keep * c. If `keep` is 0, c is not read."""

    alpha: float
    keep: float


# Threads


@record
class Seat(Record):
    """A helper's place in the pool; see `parallel.pool`."""

    owner: Atomic  # the address of the team that has hired it, or 0
    state: Atomic
    asleep: Atomic
    ready: Atomic  # it is neither asleep nor still waking
    gone: Atomic
    task: int  # the address of a function of `argument` and `rank`
    argument: int
    rank: int
    alarm: Bytes  # the lock that it sleeps on
    thread: int  # the system's id for it
    shunned: int  # the core that it keeps off
    padding: Counter


@record
class Pool(Record):
    seats: Annotated[Any, Seat]
    size: int
    patience: int  # the spins after which an idle helper sleeps
    callers: Counter  # that are predicting just now


@record
class Team(Record):
    """The threads of one call."""

    pool: Annotated[Any, Pool]
    size: int
    sleepers: int  # helpers that were not ready when they were hired
    hurried: bool  # it waits for no helper to begin
    aborted: Counter  # set when it gives up on a member
    arrived: Counter  # at barriers
    claimed: Counter  # items of work, where threads take them as they come free


@record
class Member(Record):
    team: Annotated[Any, Team]
    rank: int
    arrivals: int  # the value of `team.arrived` at the last barrier
    stalls: int  # the waits that were too long to spin through


# The network


@record
class Int8(Record):
    """What a quantised layer adds; see `matmul.int8`."""

    center: Reals  # null: the layer is not quantised
    factor: Reals
    scale: Reals
    words: Matrix  # a thread's room for the rounded input, like the next
    row_scales: Reals


@record
class Layer(Record):
    """A layer's parameters, and its values for one batch. Layer 0 stands for the input."""

    number: int
    inputs: int
    units: int
    panels: int
    activation: int
    negative_slope: float
    norm: int
    layer_norm: bool
    dropout: float  # 0 outside training
    narrow: bool  # its products may be
    skip: int  # the output gains that of the layer so many below; 0: of none
    last_skip: int  # the number of the highest layer that adds this one's output
    weight: Matrix  # inputs x units
    int8: Int8
    bias: Reals  # null under BatchNorm
    gamma: Reals  # null without a norm
    beta: Reals
    running_mean: Reals
    running_var: Reals
    epilogue: Affine  # of its product
    z: Matrix  # rows x units, like the next three: the product. It is the output, unless a norm needs it
    output: Matrix
    slope: Matrix  # d output / d pre-activation, unless the output tells it
    grad: Matrix
    skip_grad: Matrix  # the part of `grad` that comes down skips; null: none does
    mean: Reals  # that normalised each column or, under LayerNorm, each row
    inv_std: Reals
    has_zeros: bool  # the output may have enough of them to skip
    nonzeros: Lists  # of the output, if it is one row or CSR
    weight_grad: Matrix  # the sum over a batch of several blocks of rows
    first_penalty: int  # of this layer's, in `Job.penalties`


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


@record
class Loss(Record):
    kind: int
    smoothing: float
    cap: float  # the largest cross-entropy that one term may report
    parameter: Reals  # Huber's delta or the quantile, for each output
    mean: Reals  # like the next, of each target; null: they are not standardised
    spread: Reals
    labels: Indices  # for each row of the source, like the next two
    targets: Reals
    weights: Reals  # null: all one
    columns: int  # of the targets. For a sum over outputs, a row may go on with a weight for each
    function: int  # the address of the caller's loss; see `ops.own_losses`, also for the rest
    room: Doubles  # for its arguments
    room_stride: int  # from one thread's to the next
    ask: int  # the address of a Python function that fills in the targets after the forward pass, or 0
    fault: int  # 1 + a row for which either failed, or 0


@record
class Rule(Record):
    """What one step does with a parameter's gradient."""

    kind: int
    destination: int  # COLLECT adds it to the value that lies this far past the parameter
    stride: int  # from a parameter to its first moment, and on to its second
    rate: float
    l2: float  # gradient += l2 * parameter
    keep: float  # parameter *= keep
    beta1: float
    beta2: float
    eps: float
    penalty: float  # the reported loss gains penalty * parameter^2


@record
class Optimizer(Record):
    rule: Rule
    norm_rate: float
    decay: float
    penalty: float  # adds penalty / 2 * |weights|^2 to the loss before it is scaled
    late_eps: bool  # Adam's eps is added before the bias correction


# The input layer


@record
class Background(Record):
    """An input row is its level times `row`, plus what is staged; see `input.background`."""

    row: Reals  # null: there is none
    levels: Reals
    product: Reals  # row @ first weights
    version: Ints  # in prediction: changes with the weights; negative if they may change unannounced
    version_seen: int


@record
class Stream(Record):
    """See `input.stream`."""

    steps: int  # since the background's share was last paid
    owed: Reals
    lift: Reals  # background @ true weights
    square: float  # background . background
    overlap: float  # the staged row . background


@record
class Halves(Record):
    """See `input.halves`."""

    middle: int  # the input at which the second half begins; 0: the layer is whole
    partials: Annotated[Any, Matrix]  # the product of each
    lists: Annotated[Any, Lists]  # the CSR entries of each


@record
class Backlog(Record):
    """A thread's first-layer updates that are put off; see `input.deferred`."""

    window: int  # the most steps for which they are; 0: never
    rules: Annotated[Any, Rule]  # of the steps in this window
    steps: int  # of the window that are over
    applied: Ints  # for each input, how many of those its weights have had
    columns: Lists  # the batch's entries, for each input
    present: Ints  # the inputs that have any
    count: int  # of those
    stays_open: bool  # the window outlasts the call, and Python ends it


@record
class Embedding(Record):
    """See `input.embeddings`. Its arrays lie one after another, each flat and on whole lines."""

    kind: int
    column: int
    count: int  # of levels, bins or waves
    units: int
    first: int  # its first column of layer 0
    weight: Reals
    frequency: Reals
    phase: Reals
    weight_lines: int
    wave_lines: int  # of `frequency`, and of `phase`
    edges: Reals  # then a vector of infinities


@record
class Encoder(Record):
    """See `input.encoder`."""

    columns: int  # of the source; 0: its rows are layer 0 as they are
    mean: Reals
    spread: Reals
    plain: Ints  # the columns that are not codes
    plain_count: int
    embeddings: Annotated[Any, Embedding]
    count: int
    places: Ints
    raw: Matrix  # rows x columns, like the next two
    scaled: Matrix
    grad: Matrix  # of `raw`; null unless that is the job
    sums: Reals  # a thread's scratch, like the next
    gradient: Reals


@record
class Input(Record):
    encoder: Encoder
    background: Background
    stream: Stream
    halves: Halves
    backlog: Backlog


# Jobs


@record
class Steps(Record):
    """Each takes the next `batch_size` rows, and the last all that are left."""

    batch_size: int
    count: int
    next: int
    goal: int  # at which this call should end
    before: int  # taken by the optimizer before step 0
    rates: Doubles  # a factor on the learning rates for each step; null: one
    scales: Doubles  # a factor on the loss for each step; null: 1 / rows


@record
class Shards(Record):
    """See `parallel.shards`."""

    count: int  # 0: the threads share one batch
    block_rows: int
    destination: int  # from a parameter to its gradient in shard 0
    stride: int  # and on to the next shard


@record
class Clip(Record):
    """See `ops.clipping`."""

    norm: float  # 0: none
    gradient: Reals  # that of shard 0
    lines: int
    squares: Doubles  # a sum for each piece


@record
class Job(Record):
    mode: int
    source: Source
    loss: Loss
    steps: Steps
    optimizer: Optimizer
    shards: Shards
    clip: Clip
    momentum: float  # of the running statistics
    seed: int
    totals: Doubles  # loss and hits, a cache line for each shard
    penalties: Doubles  # a sum for each square block of weights
    team: Team
    stop: Counter  # the step at which this call ends


@record
class Batch(Record):
    """The rows in hand, and the `sharers` threads that are working on them."""

    first: int  # its position in the source
    rows: int
    row_in_step: int
    step: int  # of the optimizer
    loss_scale: float
    rank: int
    sharers: int


@record
class Tally(Record):
    """A value for each row of the batch. Its loss is loss + log(total)."""

    loss: Reals
    total: Reals
    hit: Reals
    weight: Reals
    label: Indices


@record
class Rules(Record):
    weight: Rule
    bias: Rule
    norm: Rule  # for gamma and beta


@record
class Worker(Record):
    """One thread's view of a job."""

    job: Annotated[Any, Job]
    member: Member
    batch: Batch
    layers: Annotated[Any, Layer]
    depth: int
    input: Input
    tally: Tally
    rules: Rules
    bare: Affine  # the epilogue that changes nothing: its scale is ones, and its shift zeros
    narrowed: Narrowed
    scratch: Reals
    padding: Counter
