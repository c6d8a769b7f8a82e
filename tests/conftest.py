import os

# Two workers share two cores, and the matrices are small: BLAS threads would only wait.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
