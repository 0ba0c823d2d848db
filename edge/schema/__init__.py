"""Messages and stored records. These modules import nothing else from `edge`."""
