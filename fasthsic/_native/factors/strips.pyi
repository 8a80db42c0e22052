from fasthsic._native.factors.banded import Banded

class Strips:
    def __init__(self, f: Banded, g: Banded) -> None: ...
