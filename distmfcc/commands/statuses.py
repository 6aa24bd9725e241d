"""The exit statuses of the commands, apart from 0."""

TOO_MANY_FAILURES = DAMAGED = 1
REFUSED = 2
STOPPED_EARLY = 3
INTERRUPTED = 130
