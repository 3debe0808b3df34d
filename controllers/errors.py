"""What the command reports in one line, without a traceback."""


class SetupError(Exception):
    """A command cannot start or go on. The text names the cause and the cure."""
