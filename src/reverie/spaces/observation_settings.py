"""The table `observation` of a config."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from reverie.core.settings import Count, Number, Settings, Share, Whole
from reverie.spaces.readings import Kind

Side = Annotated[Count, Field(le=1024)]


Region = tuple[Share, Share, Share, Share]


def _square(size: object) -> object:
    return size if isinstance(size, list | tuple) else (size, size)


class ObservationSettings(Settings):
    """What observations are taken for, and what is done to images before the agent sees them."""

    kind: Kind | dict[str, Kind] | None = None
    """image, table, codes, numbers or ignore. kind.NAME: one part of a Dict. Unset: measured."""
    range: tuple[Number, Number] | None = None
    """The values that black and white stand for in an image. Unset: as measured."""
    last_actions: Annotated[Whole, Field(le=100)] = 0
    """The agent also observes this many of its latest actions, and so can allow for a delay."""

    size: Annotated[tuple[Side, Side], BeforeValidator(_square)] = (64, 64)
    """Images are resized to [height, width], or to a square with this side."""
    enlarge: bool = True
    """If false, a side of observation.size is at most that of the largest image, once cropped."""
    crop: Region = (0, 0, 1, 1)
    """The part of an image that is kept: [top, left, bottom, right], as fractions."""
    grey: bool = False
    """Turn colour images grey."""
    masks: tuple[Region, ...] = ()
    """Parts of the resized image to black out, each [top, left, bottom, right] as fractions."""

    @model_validator(mode="after")
    def _regions_have_area(self) -> Self:
        if self.range and self.range[0] >= self.range[1]:
            raise ValueError(f"observation.range is [low, high], not {list(self.range)}.")
        for top, left, bottom, right in (self.crop, *self.masks):
            if top >= bottom or left >= right:
                raise ValueError(
                    "observation.crop and observation.masks are [top, left, bottom, right] with "
                    f"top < bottom and left < right, not {[top, left, bottom, right]}."
                )
        return self
