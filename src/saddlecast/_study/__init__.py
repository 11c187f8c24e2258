"""What the commands `demo` and `forecast` do: a table or an experiment file becomes a study, which is carried out."""
