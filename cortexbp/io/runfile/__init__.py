"""Runs as files: NetCDF that loads again, and export to Neo and NWB."""

from cortexbp.io.runfile.export import to_neo, write_nwb
from cortexbp.io.runfile.netcdf import load
from cortexbp.io.runfile.netcdf import save as save
from cortexbp.io.runfile.stored import rerun

__all__ = ["load", "rerun", "to_neo", "write_nwb"]
