from numpy import ndarray

class Pool:
    def panels(self, count: int, n: int) -> ndarray: ...
