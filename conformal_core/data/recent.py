"""An array that grows at its end, and forgets its start."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Recent(NamedTuple):
    """It grows along its last axis. `buffer` is shared, and past `size` holds abandoned work."""

    buffer: NDArray[Any]
    size: int

    @classmethod
    def of(cls, values: NDArray[Any]) -> "Recent":
        return cls(np.array(values), values.shape[-1])

    @property
    def values(self) -> NDArray[Any]:
        return self.buffer[..., : self.size]

    def room(self, extra: int) -> NDArray[Any]:
        """The buffer, or a longer copy, with `extra` more places for the caller to fill."""
        buffer, size = self.buffer, self.size + extra
        if size > buffer.shape[-1]:
            buffer = np.empty((*buffer.shape[:-1], size + self.size // 4 + 16), buffer.dtype)
            buffer[..., : self.size] = self.values
        return buffer

    def extended(self, values: Any) -> "Recent":
        size = self.size + (
            extra := values.shape[-1] if type(values) is np.ndarray else len(values)
        )
        buffer = self.room(extra)
        buffer[..., self.size : size] = values
        return Recent(buffer, size)

    def trimmed(self, least: int) -> "Recent":
        """At least the latest `least` items. The rest go once that is worth a copy."""
        return self if self.size < least + least // 4 else Recent.of(self.values[..., -least:])
