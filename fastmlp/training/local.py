"""The rows of a fit on this machine. `distributed` has their counterpart on a cluster."""

from functools import partial

from ..data import scaling, splits
from ..data.fingerprints import fingerprint
from ..data.names import Names
from ..data.rows import Data
from . import passes
from .run import Feed, Run


def local_feed(run: Run, course: passes.Course, data: Data, names: Names) -> Feed:
    learner, validation, spec = run.learner, run.validation, run.learner.spec
    given = {"training": data}
    if isinstance(validation, tuple):
        X, y, weights = validation
        given["validation"] = learner.checked(X, y, weights, role="validation ", names=names)
    prints = {name: fingerprint(part, spec.dtype) for name, part in given.items() if run.checkpoint}
    if run.callback or run.metrics or callable(course.schedule.shape):
        given = {name: part.sealed() for name, part in given.items()}
    data, held = given["training"], given.get("validation")
    data.X = passes.readied(learner.backend, data.X, course.epochs)
    if isinstance(validation, float):
        assert data.y is not None
        rng = passes.stream(spec.seed, passes.SPLIT)
        data, held = map(data.select, splits.hold_out(data.y, validation, rng))
        splits.require_weight(validation, data.total_weight, held.total_weight)
    course.check(len(data), spec.batch_norm)
    train = partial(learner.train_epoch, data, course)
    calibrate = partial(learner.calibrate, data, course.distortion)
    validate = None if held is None else partial(learner.figures, held, run.metrics)
    return Feed(len(data), train, partial(scaling.measure, spec, data), calibrate, validate, data, prints)
