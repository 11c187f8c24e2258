"""The pages and summaries of `saddlecast forecast`."""
