"""One reader per file format. `drivers.readers.dispatch` selects among them."""
