"""`Covariance`, and the Python that drives its kernels."""
