"""Drawing from plain arrays. Nothing here knows about problems, models or results."""
