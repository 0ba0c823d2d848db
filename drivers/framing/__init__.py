"""Detection of lost bytes and wrong sample formats in a stream that has no sync word."""
