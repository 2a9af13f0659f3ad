"""The one error that users are meant to see."""


class HotstepError(Exception):
    """Bad input or a bad request, as one line: the file, the cause and the remedy.

    The command line prints it without a traceback and exits with status 2.
    """
