from table_fixtures import frame, run, save, small_batches  # noqa: F401
