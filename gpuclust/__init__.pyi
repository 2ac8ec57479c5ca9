# The public names. Type checkers read this file, and so does lazy_loader.
from . import metrics as metrics
from . import plot as plot
from . import report as report
from . import tables as tables
from .backends import DeviceError as DeviceError
from .community.estimator import Leiden as Leiden
from .density.dbscan import DBSCAN as DBSCAN
from .density.dbscan import dbscan as dbscan
from .density.hdbscan import HDBSCAN as HDBSCAN
from .graphs.grid import grid_to_graph as grid_to_graph
from .graphs.grid import img_to_graph as img_to_graph
from .graphs.knn_graph import kneighbors_graph as kneighbors_graph
from .graphs.radius_graph import radius_neighbors_graph as radius_neighbors_graph
from .hierarchy.agglomerative import AgglomerativeClustering as AgglomerativeClustering
from .hierarchy.agglomerative import ward_tree as ward_tree
from .hierarchy.bisecting import BisectingKMeans as BisectingKMeans
from .hierarchy.cut import cut_tree as cut_tree
from .hierarchy.divisive import DivisiveClustering as DivisiveClustering
from .hierarchy.linkage import linkage as linkage
from .kmeans.estimator import KMeans as KMeans
from .kmeans.functions import k_means as k_means
from .kmeans.functions import kmeans_plusplus as kmeans_plusplus
from .kmeans.minibatch import MiniBatchKMeans as MiniBatchKMeans
from .mixture.fuzzy import FuzzyCMeans as FuzzyCMeans
from .mixture.gaussian import GaussianMixture as GaussianMixture
from .neighbors.distances import pairwise_distances as pairwise_distances
from .neighbors.search import nearest_neighbors as nearest_neighbors
from .reduction.pca import PCA as PCA
from .reduction.umap import UMAP as UMAP
from .selection.choose import choose_k as choose_k
from .selection.cluster_stability import cluster_stability as cluster_stability
from .spectral.embedding import spectral_embedding as spectral_embedding
from .spectral.estimator import SpectralClustering as SpectralClustering
from .spectral.estimator import spectral_clustering as spectral_clustering
from .spectral.laplacian import laplacian as laplacian
from .storage.files import load as load
from .storage.files import save as save

__version__: str
__all__: list[str]
