"""The site file: one hospital's configuration of its feed, teams and systems."""
