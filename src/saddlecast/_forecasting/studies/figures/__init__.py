"""The six figures of the source paper, and the experiments behind them."""
