"""Each file format to the same columns. `files.open_file` picks the reader."""
