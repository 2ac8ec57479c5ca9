"""k-means: `estimator` checks and packages, `fit` drives, `seeding` starts and `lloyd` iterates."""
