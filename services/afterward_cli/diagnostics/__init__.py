"""The checks of `afterward doctor`. They create no topic, run no migration and read no patient data."""
