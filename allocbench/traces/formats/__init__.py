"""One reader for each format of file, and the parsers that they use."""
