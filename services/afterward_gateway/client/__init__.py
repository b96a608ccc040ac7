"""The upload client behind `afterward send`."""
