"""The environment variables that limit numerical libraries to one thread, which is what a job uses.

A library that finds them set when it loads starts no thread pool.
"""

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
