"""How the daemon treats continuous sources and watched directories differently."""

from dataclasses import dataclass

from drivers.source import SourceSettings


@dataclass(frozen=True)
class DeliveryPolicy:
    """The rules that depend on whether a signal arrives as it is acquired, or later in files."""

    replay_speed: float  # multiple of real time, for a source that does not set its own rate
    max_catch_up_s: float  # a reader that is later than this resynchronizes instead of bursting
    is_lossless: bool  # the reader waits for analysis, so nothing is dropped and no load is shed
    # Segments keep their acquisition time, so they can predate a repair or arrive out of order,
    # and a PLC's current values do not apply to them.
    uses_recording_time: bool
    # Recordings can be weeks apart, so the last state and the alert timers persist between them.
    persists_state: bool


CONTINUOUS = DeliveryPolicy(
    replay_speed=1.0,
    max_catch_up_s=2.0,
    is_lossless=False,
    uses_recording_time=False,
    persists_state=False,
)
WATCHED_DIRECTORY = DeliveryPolicy(
    replay_speed=20.0,  # any faster, and an alert's capture would miss its segment
    max_catch_up_s=0.0,
    is_lossless=True,
    uses_recording_time=True,
    persists_state=True,
)


def get_delivery_policy(source: SourceSettings) -> DeliveryPolicy:
    """Return the policy that applies to `source`."""
    return WATCHED_DIRECTORY if source.is_intermittent else CONTINUOUS
