"""Results on disk: NetCDF, Zarr and Stan CSV."""
