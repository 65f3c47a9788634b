"""Names for the NumPy arrays that modules pass to each other."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.floating[Any]]
IntArray = NDArray[np.integer[Any]]
BoolArray = NDArray[np.bool_]
ImageArray = NDArray[np.uint8]
"""An upright RGB image of shape (height, width, 3), or a batch of them."""
