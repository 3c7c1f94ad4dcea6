"""Runs as NetCDF files. `schema` says what a file holds, and `netcdf` reads and writes it."""
