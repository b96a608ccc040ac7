"""Components of dynamic classifier selection, which `predictors/dynamic_selection.py` combines."""
