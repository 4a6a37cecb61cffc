"""From a file or a DataFrame to typed columns, by one schema that is saved with the model."""
