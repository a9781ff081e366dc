"""The evolution strategies, by name."""

from reverie.core.errors import InputError
from reverie.search.cma_es import CMA, SeparableCMA
from reverie.search.diagonal import PEPG, OpenES, SimpleES, SimpleGA
from reverie.search.settings import StrategySettings
from reverie.search.strategy import AnyStrategy

_FULL_BY_DEFAULT, _FULL_AT_MOST = 2_000, 10_000  # parameters with a full covariance
_STRATEGIES: tuple[type[AnyStrategy], ...] = CMA, SeparableCMA, PEPG, OpenES, SimpleES, SimpleGA


def strategy_for(settings: StrategySettings, parameters: int) -> AnyStrategy:
    name = settings.strategy or ("cma" if parameters <= _FULL_BY_DEFAULT else "sep-cma")
    if name == "cma" and parameters > _FULL_AT_MOST:
        raise InputError(
            f"CMA-ES on {parameters:,} parameters needs {8 * parameters**2 / 1e9:,.1f} GB for "
            f"each copy of its covariance. The limit is {_FULL_AT_MOST:,} parameters. Choose "
            "a diagonal strategy, such as sep-cma or pepg, or a smaller network."
        )
    return next(kind for kind in _STRATEGIES if kind.name == name)(settings)
