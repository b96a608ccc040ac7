"""The CLI commands. They use `lazy import` for all but their annotations, so that `--help` stays fast."""
