"""HDF5 and NetCDF files, and what their attributes say that the stored numbers mean."""
