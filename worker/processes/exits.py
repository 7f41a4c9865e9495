"""The statuses with which a process of the service ends itself."""

EXIT_MISCONFIGURED, EXIT_CRASHED = 78, 71
