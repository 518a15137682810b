"""Reads the histograms of durations that C keeps, given their resolution in `bits`."""

from itertools import compress

from native.binding.extension import CData, ffi, lib


def percentile(counts: CData, bits: int, percent: float) -> int:
    """The middle of its bucket, by nearest rank; 0 if all are empty."""
    return int(lib.fg_histogram_percentile(counts, bits, percent))


def by_floor(counts: CData, bits: int, buckets: int) -> dict[int, int]:
    """How many there were from each duration up to the next bucket's."""
    listed = ffi.unpack(counts, buckets)
    return {lib.fg_histogram_floor(at, bits): listed[at] for at in compress(range(buckets), listed)}
