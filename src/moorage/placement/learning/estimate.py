"""A task's size, from the samples of its last runs."""

import math
from collections.abc import Sequence
from itertools import accumulate
from statistics import mean, median, median_low

from msgspec.structs import replace

from moorage.model.samples import Sample, Seen
from moorage.model.sizes import BUMP, HEADROOM, Size

DECAY = 0.8
"""How much a run weighs beside the one after it. Pipelines change, so the last few say most."""
LIKELY = 0.85
"""The share of that weight which stays within `Size.likely`. A single outlier is outside after two more runs."""
LATE = 1.25
"""A run may be this much slower to reach its peak than the slowest before it."""


def estimate(samples: Sequence[Sample]) -> Size:
    """`samples` are oldest first."""
    seconds = [sample.seconds for sample in samples if sample.seconds is not None]
    cpu = [sample.cpu for sample in samples if sample.cpu is not None]
    size = Size(
        len(samples),
        cpu=_rounded(mean(cpu)) if cpu else 0,
        seconds=max(round(median(seconds)), 1) if seconds else 0,
        longest=max(*seconds, 1) if seconds else 0,
    )
    return _with_shape(_with_memory(size, samples), samples)


def _with_memory(size: Size, samples: Sequence[Sample]) -> Size:
    peaks = _peaks(samples)
    if not peaks:
        return size
    weighted = sorted((peak, DECAY**age) for age, peak in enumerate(peaks))
    shares = list(accumulate(weight for _, weight in weighted))
    likely = next(peak for (peak, _), share in zip(weighted, shares, strict=True) if share >= LIKELY * shares[-1])
    typical = sum(min(peak, likely) * weight for peak, weight in weighted) / shares[-1]
    # Only the next run can tell an outlier from a task that has grown, and being wrong about growth costs builds.
    if peaks[0] > HEADROOM * max(peaks[1:], default=0):
        typical = likely = peaks[0]
    most = math.ceil(HEADROOM * max(peaks))
    return replace(size, memory=most, likely=min(_rounded(HEADROOM * likely), most), typical=_rounded(typical))


def _peaks(samples: Sequence[Sample]) -> list[float]:
    """Newest first. A task that ran out needed more, unless a later run has shown how much it needs."""
    peaks, is_known = list[float](), False
    for sample in reversed(samples):
        if sample.memory is not None:
            is_known |= sample.seen is Seen.PEAK
            peaks.append(sample.memory * (BUMP if sample.seen is Seen.RAN_OUT and not is_known else 1))
    return peaks


def _with_shape(size: Size, samples: Sequence[Sample]) -> Size:
    """Where the last run does not say when its memory was used, the task counts as high throughout."""
    measured = [sample for sample in samples if sample.memory is not None]
    if not measured or measured[-1].seen is Seen.RAN_OUT:
        return size
    shapes = [sample.shape for sample in measured if sample.shape]
    if not shapes:
        return size
    bases, rises, settles, falls = (sorted(column) for column in zip(*shapes, strict=True))
    # The middle half of the runs counts. The extremes would make every peak seem to last throughout.
    quarter = len(shapes) // 4
    last_fall = sorted(fall or math.inf for fall in falls)[-1 - quarter]
    return replace(
        size,
        base=min(_rounded(median_low(bases)), size.typical),
        rises=rises[quarter],
        settles=max(math.ceil(LATE * settles[-1]), 1),
        falls=int(last_fall) if last_fall < math.inf else 0,
    )


def _rounded(amount: float) -> int:
    """To within 2%. Groups wait in one line only where their sizes are equal."""
    step = 1 << max(int(amount).bit_length() - 6, 0)
    return max(round(amount / step) * step, 1)
