"""Type aliases."""

import os
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Bounds = tuple[float, float]
PathLike = str | os.PathLike[str]
Sparse = Any  # a SciPy CSR array; SciPy ships no annotations
