"""Reading and writing: stored files, tables, report pages and the look of plots."""
