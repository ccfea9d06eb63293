"""An array that grows at its end, and forgets its start."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Recent(NamedTuple):
    """`buffer` is shared and only grows. Items past `size` are left from abandoned work."""

    buffer: NDArray[Any]
    size: int

    @classmethod
    def of(cls, values: NDArray[Any]) -> "Recent":
        return cls(np.array(values), len(values))

    @property
    def values(self) -> NDArray[Any]:
        return self.buffer[: self.size]

    def extended(self, values: Any) -> "Recent":
        buffer, size = self.buffer, self.size + len(values)
        if size > len(buffer):
            buffer = np.empty(size + self.size // 4 + 16, buffer.dtype)
            buffer[: self.size] = self.values
        buffer[self.size : size] = values
        return Recent(buffer, size)

    def trimmed(self, least: int) -> "Recent":
        """At least the latest `least` items. The rest go once that is worth a copy."""
        return self if self.size < least + least // 4 else Recent.of(self.values[-least:])
