import attrs
import numpy as np

import conformal_core as cc


@attrs.frozen
class Laplace(cc.Likelihood):
    """The density exp(-|x - centre| / scale) / (2 · scale)."""

    centre: float = cc.number(0.0)
    scale: float = cc.number(1.0, above=0)

    def log_density(self, values: cc.Floats) -> cc.Floats:
        return -np.abs(values - self.centre) / self.scale - float(np.log(2 * self.scale))

    def sample(self, rng: np.random.Generator, size: int) -> cc.Floats:
        return rng.laplace(self.centre, self.scale, size)
