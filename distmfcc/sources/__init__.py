"""From the `input` of a job to a list of clips."""
