"""How much of a source has been analyzed, so that a restarted reader repeats none of it."""

from dataclasses import dataclass, replace

from drivers.source import SourceBinding
from edge.acquisition.segments import Segment


@dataclass(frozen=True)
class SourceProgress:
    """The position of one machine in its source. The supervisor's copy outlives a worker.

    It advances only if the source `is_finite`, but any source can have ended.
    """

    binding: SourceBinding
    finished_files: tuple[str | None, ...] = ()  # in order; a file may be listed more than once
    file: str | None = None
    offset_s: float = 0.0  # the end of the last segment of `file`
    has_ended: bool = False

    @property
    def machine(self) -> str:
        return self.binding.machine

    def advance_past(self, segment: Segment) -> "SourceProgress":
        """Return the position after `segment`."""
        if not (self.binding.source.is_finite and _is_part_of_recording(segment)):
            return self
        file, finished_files = segment.stream_start.file, self.finished_files
        if self.offset_s and (file != self.file or self.contains_segment(segment)):
            finished_files += (self.file,)
        end_s = segment.offset_s + segment.duration_s
        return replace(self, finished_files=finished_files, file=file, offset_s=end_s)

    def contains_segment(self, segment: Segment) -> bool:
        """Return whether `segment` is in `file` and starts before `offset_s`."""
        # The margin covers the rounding of offsets, and is under one sample at any rate.
        return (
            _is_part_of_recording(segment)
            and segment.stream_start.file == self.file
            and segment.offset_s < self.offset_s - 1e-7
        )


def _is_part_of_recording(segment: Segment) -> bool:
    """Return False for an outage, and for a gap before the first stream."""
    return bool(segment.stream_start.channels) and not (segment.gap and segment.gap.outage)
