"""Reading users' tables: from a file as people save it to checked, scaled features.

`sources` gives a file's cells, and `reader` parses them as numbers and words. `statistics` summarises each column,
`roles` infers its type, and `encoding` turns rows into features. The entry points are `preparation.open_table` for
training rows, and `encoder` for new ones. A constant marked "heuristic" was chosen by judgement, not derived or tuned.
"""
