"""Feed profiling for `afterward check`: what is recognised, what is not, and how to map the rest."""
