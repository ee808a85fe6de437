"""The backends, by the names that `--backend` takes."""

from importlib import import_module

from luigi_mapreduce.plan import JobSpec
from luigi_mapreduce.runners.base import Backend

# A backend is imported only by a job that uses it.
BACKENDS = {
    "local": "luigi_mapreduce.runners.local:LocalBackend",
    "dask": "luigi_mapreduce.runners.dask.backend:DaskBackend",
    "hadoop": "luigi_mapreduce.runners.hadoop.backend:HadoopBackend",
}


def backend_of(spec: JobSpec) -> Backend:
    """Return the backend that a job asks for."""
    module, _, name = BACKENDS[spec.backend].partition(":")
    backend: Backend = getattr(import_module(module), name)(spec)
    return backend
