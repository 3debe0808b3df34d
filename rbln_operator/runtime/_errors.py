"""What a reconciler raises, and what ends a manager."""


class TerminalError(Exception):
    """Raise it where retrying cannot help. The key runs again at its next event."""


class ManagerError(Exception):
    """The manager cannot go on. The text is one line that names the cause."""


class LeadershipLost(ManagerError):
    """Another replica may be leading by now, so this one must not write again."""


class NotWatched(LookupError):
    """The cache was asked for something that no controller declared."""
