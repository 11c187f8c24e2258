"""What one exact linear fit says about rows that it has not seen, and about fits to more rows.

Each module imports only from those before it: `row_losses`, `task`, `newton_step`, `refits`, `limit`, `outlook`
and `summary`.
"""
