"""The contents of the state directory: alert events, annotations, trends and captures."""
