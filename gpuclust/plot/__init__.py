"""Pictures of clusters, on Matplotlib.

Each function draws on `ax` and returns the axes that it drew on. `ax` may be left out, for a new
pyplot figure; or be an empty `Figure`, which is then sized to suit the picture. A cluster has one
colour everywhere, `color(label)`. Large inputs are drawn by density, sampled or truncated, and a
note under the picture says which.
"""

from gpuclust.plot.choosing import eigengap, elbow, scores
from gpuclust.plot.density import condensed_tree, neighbor_distances
from gpuclust.plot.features import profiles
from gpuclust.plot.iterations import steps
from gpuclust.plot.maps import clusters, ellipses, regions
from gpuclust.plot.matrix import similarity
from gpuclust.plot.members import distances, silhouettes
from gpuclust.plot.palette import color
from gpuclust.plot.toys import compare_methods
from gpuclust.plot.tree import dendrogram

__all__ = [
    "clusters",
    "color",
    "compare_methods",
    "condensed_tree",
    "dendrogram",
    "distances",
    "eigengap",
    "elbow",
    "ellipses",
    "neighbor_distances",
    "profiles",
    "regions",
    "scores",
    "silhouettes",
    "similarity",
    "steps",
]
