# The public names. Type checkers read this file, and so does lazy_loader.
from .choosing import eigengap as eigengap
from .choosing import elbow as elbow
from .choosing import scores as scores
from .density import condensed_tree as condensed_tree
from .density import neighbor_distances as neighbor_distances
from .features import profiles as profiles
from .iterations import steps as steps
from .maps import clusters as clusters
from .maps import ellipses as ellipses
from .maps import regions as regions
from .matrix import similarity as similarity
from .members import distances as distances
from .members import silhouettes as silhouettes
from .palette import color as color
from .toys import compare_methods as compare_methods
from .tree import dendrogram as dendrogram
