"""Files: models and tables in `formats`, and saved runs in `runfile`."""
