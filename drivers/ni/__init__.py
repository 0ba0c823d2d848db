"""Live acquisition through NI-DAQmx, locally or over NI's gRPC Device Server."""
