"""Pictures of clusters, on Matplotlib.

Each function draws on `ax` and returns the axes that it drew on. `ax` may be left out, for a new
pyplot figure; or be an empty `Figure`, which is then sized to suit the picture. A cluster has one
colour everywhere, `color(label)`. Large inputs are drawn by density, sampled or truncated, and a
note under the picture says which.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
