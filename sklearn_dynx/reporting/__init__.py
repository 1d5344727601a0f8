"""An HTML report of a model's accuracy and explanations."""
