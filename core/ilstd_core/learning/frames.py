"""The rows of many sessions, converted once for all of their kernels."""

from ilstd_core.data.batch import Batch


class Frame:
    """A checked batch, of which each learner takes a range of rows with `Learner.attempt`."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
