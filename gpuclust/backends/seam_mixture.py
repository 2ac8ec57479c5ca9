"""The primitives of soft clustering. `backends.soft` defines their arithmetic."""

from typing import Protocol

from gpuclust.backends.records import Array, Points
from gpuclust.backends.soft import Components, MomentPlan, MomentTables, SoftLabels


class MixtureSeam(Protocol):
    def soft_labels(self, points: Points, components: Components, memberships: bool) -> SoftLabels:
        """What the components make of each row. The table of `memberships` is built if asked."""

    def soft_moments(
        self, points: Points, weights: Array | None, components: Components, plan: MomentPlan
    ) -> tuple[MomentTables, Array]:
        """Each component's moments, and each row's score. Blocks count from the first row."""
