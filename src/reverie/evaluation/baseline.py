"""An agent beside a baseline, such as the user's controller, on the same seeds."""

import numpy as np

from reverie.core.arrays import Array
from reverie.core.intervals import t_interval
from reverie.core.user_code import short_name
from reverie.rollouts.metrics import averaged_info, with_bars
from reverie.rollouts.spec import RolloutResult
from reverie.storage.final_eval_file import Comparison, Difference


def compared(name: str, ours: RolloutResult, theirs: RolloutResult) -> Comparison:
    names = with_bars(averaged_info(ours.info))[0].keys() & averaged_info(theirs.info).keys()

    def sums(played: RolloutResult, name: str) -> Array:
        return np.array([info[name]["sum"] if name in info else 0 for info in played.info], float)

    return Comparison(
        **_paired(ours.returns, theirs.returns),
        name=short_name(name),
        episodes=len(ours.returns),
        info={name: _paired(sums(ours, name), sums(theirs, name)) for name in sorted(names)},
    )


def _paired(ours: Array, theirs: Array) -> Difference:
    gaps = ours - theirs
    ci95 = t_interval(float(gaps.std(ddof=1)), len(gaps)) if len(gaps) > 1 else None
    return Difference(mean=float(theirs.mean()), difference=float(gaps.mean()), ci95=ci95)
