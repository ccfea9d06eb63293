from typing import Any, Self

import attrs
import numpy as np

import conformal_core as cc


@attrs.frozen
class Scipy(cc.Likelihood):
    """Any one-dimensional `scipy.stats` distribution by name, such as `scipy("t", [3])`.

    `shapes` are its shape parameters, in scipy's order. Only continuous ones can be fitted.
    """

    distribution: str
    shapes: tuple[float, ...] = cc.numbers(())
    loc: float = cc.number(0.0)
    scale: float = cc.number(1.0, above=0)

    def __attrs_post_init__(self) -> None:
        from scipy import stats

        law = getattr(stats, self.distribution, None)
        if not isinstance(law, stats.rv_continuous | stats.rv_discrete):
            raise cc.ConformalError(f'scipy.stats has no distribution "{self.distribution}".')
        if len(self.shapes) != law.numargs or np.isnan(self._call("support")[0]):
            raise cc.ConformalError(f"shapes must be valid values of [{law.shapes or ''}].")
        if self._is_discrete and self.scale != 1:
            raise cc.ConformalError("a discrete distribution has no scale.")

    @classmethod
    def example(cls) -> Self:
        return cls("t", (5.0,))

    def log_density(self, values: cc.Floats) -> cc.Floats:
        return np.asarray(self._call("logpmf" if self._is_discrete else "logpdf", values))

    def quantile(self, levels: cc.Floats) -> cc.Floats:
        return np.asarray(self._call("ppf", levels))

    def sample(self, rng: np.random.Generator, size: int) -> cc.Floats:
        return np.asarray(self._call("rvs", size=size, random_state=rng), np.float64)

    def fit(self, values: cc.Floats) -> Self:
        if self._is_discrete:
            raise NotImplementedError
        *shapes, loc, scale = self._law.fit(values)
        return attrs.evolve(self, shapes=tuple(shapes), loc=loc, scale=scale)

    @property
    def _law(self) -> Any:
        from scipy import stats

        return getattr(stats, self.distribution)

    @property
    def _is_discrete(self) -> bool:
        return hasattr(self._law, "logpmf")

    def _call(self, method: str, *first: Any, **options: Any) -> Any:
        placing = {"loc": self.loc} if self._is_discrete else {"loc": self.loc, "scale": self.scale}
        return getattr(self._law, method)(*first, *self.shapes, **placing, **options)
