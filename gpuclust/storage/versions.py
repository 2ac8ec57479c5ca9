"""The version of the model format, and the steps from older versions to it."""

#: Raise it with any change that an older gpuclust would misread.
VERSION = 2


def upgrade(name: str, state: dict[str, object], version: int) -> tuple[str, dict[str, object]]:
    """The class name and attributes of one object from a file of `version`, in today's form."""
    if version < 2 and name.startswith("gpuclust.tables."):  # records had their module's path
        name = name.rpartition(".")[2]
    if name == "Preparation":
        state.pop("drops_zero_rows", None)  # the metric now decides that
    if version < 2 and name == "FuzzyCMeans" and "cluster_centers_" in state:
        state = {"m_": state["m"], **state}
    if version < 2 and name == "GaussianMixture" and "means_" in state:
        state = {"rounding_": None, **state}
    if version < 2 and name == "SpectralClustering":
        fitted = {"recall_": 1.0} if "labels_" in state else {}
        state = {"affinity_floor_": 0.0, "recall": None, **fitted, **state}
    return name, state
