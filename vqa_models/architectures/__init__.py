"""One classifier a file, each listed in the catalog."""
