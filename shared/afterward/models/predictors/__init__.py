"""The kinds of fitted model, each with its own file format. None is a pickle."""
