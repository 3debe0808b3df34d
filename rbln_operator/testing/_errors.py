"""What can go wrong with the test cluster itself."""


class ClusterError(Exception):
    """The test cluster cannot do what was asked. The first line of the text says why."""
