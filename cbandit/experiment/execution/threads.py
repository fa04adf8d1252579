"""Jobs use one thread each. A numerical library that is told so before it loads starts no pool."""

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
