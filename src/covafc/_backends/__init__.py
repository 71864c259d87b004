"""Passes over the rows of the data: in memory with Numba, on a PyTorch device, or in a Dask collection."""
