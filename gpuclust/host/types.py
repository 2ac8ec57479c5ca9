"""Names for arrays that say what they hold.

An array on a card is a CuPy array. It has NumPy's interface, so it goes by the same names.
"""

from typing import TypeAlias

import numpy as np
import numpy.typing as npt

Floats: TypeAlias = npt.NDArray[np.floating]  #: in the working precision, float32 or float64
Float32s: TypeAlias = npt.NDArray[np.float32]
Float64s: TypeAlias = npt.NDArray[np.float64]
Integers: TypeAlias = npt.NDArray[np.integer]
Int8s: TypeAlias = npt.NDArray[np.int8]
Int32s: TypeAlias = npt.NDArray[np.int32]
Int64s: TypeAlias = npt.NDArray[np.int64]
Labels: TypeAlias = npt.NDArray[np.int32]  #: each row's cluster
Indices: TypeAlias = npt.NDArray[np.int64]  #: row numbers, or positions in another array
Mask: TypeAlias = npt.NDArray[np.bool_]
Numbers: TypeAlias = npt.NDArray[np.number]  #: of whatever real type the user stored

FloatType: TypeAlias = np.dtype[np.floating]  #: a working precision
#: The label of a row that belongs to no cluster.
NOISE = -1
#: What users may pass as `random_state`.
Seed: TypeAlias = int | np.random.RandomState | np.random.Generator | None
