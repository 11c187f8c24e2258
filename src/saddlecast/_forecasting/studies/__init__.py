"""Questions that take many forecasts, and the files and reports of the commands."""
