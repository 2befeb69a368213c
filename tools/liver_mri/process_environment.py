"""Environment variables that speed up the numerical libraries. They take effect only before those are imported."""

DEFAULT_ENVIRONMENT = {
    "THP_MEM_ALLOC_ENABLE": "1",  # huge pages for torch's large tensors: fewer page faults
    "OMP_WAIT_POLICY": "PASSIVE",  # busy-waiting threads would contend for CPUs with other processes
    "OPENBLAS_NUM_THREADS": "1",  # studies and channels already run on threads of their own
}
