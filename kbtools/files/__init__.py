"""Reading and fetching the files that people bring."""
