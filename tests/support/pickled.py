"""An object whose unpickling would create a file, to show that no pickled code is run."""


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")
