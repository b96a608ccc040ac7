"""Resolution of a patient's facts into a chart with its stays and oncology encounters."""
