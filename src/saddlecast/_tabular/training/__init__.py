"""From a table to a robust model, measured beside the ordinary ones."""
