"""One module for each study. Every command and service loads the programs in its `DECLARED` tuple."""
