"""What every method is built on: the model and its hooks, applying it, and saving it."""
