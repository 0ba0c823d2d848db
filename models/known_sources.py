"""The sources of vibration that the drive train does not predict: a motor, and named lines."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from models.kinematics import INPUT_SHAFT, Geometry, Name

MOTOR = "motor"  # the part name of the motor


class Motor(Geometry):
    """An induction motor that drives the input shaft."""

    poles: Annotated[int, Field(ge=2, le=48, multiple_of=2)]
    rotor_bars: Annotated[int, Field(ge=8, le=400)] | None = None


class NamedFrequency(Geometry):
    """An order of a shaft, a fixed frequency or a band, with optional RMS limits."""

    name: Name
    shaft: Name = INPUT_SHAFT
    order: PositiveFloat | None = None
    hz: PositiveFloat | None = None
    band_hz: tuple[NonNegativeFloat, PositiveFloat] | None = None
    ignore: bool = False  # excluded from the other diagnoses, but never alarmed
    warning_g: PositiveFloat | None = None
    danger_g: PositiveFloat | None = None

    @model_validator(mode="after")
    def _validate_entry(self) -> "NamedFrequency":
        if sum(value is not None for value in (self.order, self.hz, self.band_hz)) != 1:
            raise ValueError(f"give {self.name!r} exactly one of `order`, `hz` and `band_hz`")
        if "shaft" in self.model_fields_set and not self.order:
            raise ValueError(f"{self.name!r} has a `shaft`, which applies only to an `order`")
        if self.band_hz and self.band_hz[0] >= self.band_hz[1]:
            raise ValueError(f"`band_hz` is {list(self.band_hz)}; write it as [LOW, HIGH]")
        if self.warning_g and self.danger_g and self.warning_g > self.danger_g:
            raise ValueError(
                f"`warning_g` ({self.warning_g:g}) exceeds `danger_g` ({self.danger_g:g})"
            )
        if self.ignore and (self.warning_g or self.danger_g):
            raise ValueError(f"{self.name!r} has `ignore: true`, so its limits would never apply")
        return self
