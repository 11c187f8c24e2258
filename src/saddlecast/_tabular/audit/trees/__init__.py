"""The exact attack on a sum of trees: read the model, carry its splits back to the raw columns, and solve each row."""
