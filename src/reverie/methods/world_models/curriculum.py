"""A cap on the length of training episodes, which grows for as long as the score holds."""

from typing import TypedDict

from reverie.methods.world_models.config import CurriculumSettings


class Curriculum(TypedDict):
    cap: int
    reference: float | None  # the last mean score that held
    reference_cap: int


def begin(settings: CurriculumSettings, limit: int) -> Curriculum:
    cap = min(settings.start or limit, limit)
    return Curriculum(cap=cap, reference=None, reference_cap=cap)


def after(
    curriculum: Curriculum, score: float, settings: CurriculumSettings, limit: int
) -> Curriculum:
    cap, reference = curriculum["cap"], curriculum["reference"]
    if reference is None:
        return Curriculum(cap=cap, reference=score, reference_cap=cap)
    if reference < 0:  # a longer episode costs more, through no fault of the agent
        reference *= cap / curriculum["reference_cap"]
    if score < reference - settings.tolerance * abs(reference):
        return curriculum
    return Curriculum(cap=min(cap + settings.step, limit), reference=score, reference_cap=cap)
