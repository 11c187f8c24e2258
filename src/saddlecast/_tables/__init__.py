"""Users' tables: from a file as people save it to checked, scaled features, and on to a stored model.

`sources` finds the cells, `reader` makes numbers and words of them, `survey` and `roles` decide what each column is,
`encoding` turns rows into features, and `table` is the way in.
"""
