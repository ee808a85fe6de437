"""The runner whose tasks are scheduled by Dask, on workers that share only `--work-dir`."""
