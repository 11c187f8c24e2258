"""Several classes under the softmax loss. The weights are a matrix, kept flat with one class after another."""
