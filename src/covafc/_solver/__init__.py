"""The constrained solver behind `FairKMeans`. docs/method.md describes the algorithm."""
