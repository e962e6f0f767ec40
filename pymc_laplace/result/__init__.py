"""The DataTree that a fit returns, and what identifies the model and the data behind it."""
